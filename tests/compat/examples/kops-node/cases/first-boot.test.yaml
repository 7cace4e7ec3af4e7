# With no hash in the plan, the sidecar gives it. The machine has no id yet.
version: 1
plan: ../plan.yaml
vars: {mirror: "https://dl.example"}
files:
  /proc/sys/net/ipv4/tcp_rmem: "4096 131072 6291456"
http:
  - request: GET https://dl.example/1.34.1/linux/amd64/nodeup.sha256
    reply: {body: 50fda23bf0a5115d4f893dc10d122c10a4705f47688f5620e80611c092d4053e}
  - {request: GET https://dl.example/1.34.1/linux/amd64/nodeup, reply: {body: the program}}
programs:
  - {command: [sysctl, "**"], reply: {writes: {/proc/sys/net/ipv4/tcp_rmem: "4096 87380 16777216"}}}
  - {command: [systemd-machine-id-setup], reply: {writes: {/etc/machine-id: 0123456789abcdef0123456789abcdef}}}
  - command: [/opt/kops/bin/nodeup, "**"]
expect:
  files:
    /opt/kops/bin/nodeup: {content: the program, mode: 0755}
  commands:
    - [sysctl, -w, net.ipv4.tcp_rmem=4096 87380 16777216]
    - [systemd-machine-id-setup]
    - [/opt/kops/bin/nodeup, --install-systemd-unit, --conf=/opt/kops/conf/kube_env.yaml, --v=8]
