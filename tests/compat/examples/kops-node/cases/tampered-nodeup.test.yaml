# A nodeup that does not match its sidecar is never run, and no conf is written for it.
version: 1
plan: ../plan.yaml
vars: {mirror: "https://mirror.example"}
files:
  /etc/machine-id: 0123456789abcdef0123456789abcdef
  /proc/sys/net/ipv4/tcp_rmem: 4096 87380 16777216
http:
  - request: GET https://mirror.example/1.34.1/linux/amd64/nodeup.sha256
    reply: {body: 21cbcbde794f28c36df357916674c38041294f7be669056d9d27f76b8c351fa6}
  - {request: GET https://mirror.example/1.34.1/linux/amd64/nodeup, reply: {body: something else}}
expect:
  status: failed
  steps: {nodeup: {error: 21cbcbde794f28c36df357916674c38041294f7be669056d9d27f76b8c351fa6}}
  commands: []
  files: {/opt/kops/bin/nodeup: {absent: true}, /opt/kops/conf: {absent: true}}
