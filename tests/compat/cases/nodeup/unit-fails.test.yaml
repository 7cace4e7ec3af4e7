# nodeup exits with status 0, and its unit fails. So does the step, with the unit's log.
version: 1
plan:
  steps:
    nodeup:
      uses: nodeup
      with:
        urls: [https://dl.example/nodeup]
        hash: 21cbcbde794f28c36df357916674c38041294f7be669056d9d27f76b8c351fa6
files:
  /run/systemd/system: {directory: true}
  /etc/machine-id: 0123456789abcdef0123456789abcdef
http:
  - {request: GET https://dl.example/nodeup, reply: {body: nodeup}}
programs:
  - command: [/opt/kops/bin/nodeup, "**"]
  - {command: [journalctl, "**"], reply: {stdout: cannot reach the state store}}
  - command: [systemctl, restart, "**"]
  - command: [systemctl, show, "**"]
    first: [{stdout: LoadState=not-found}]
    reply: {stdout: "LoadState=loaded\nActiveState=failed\nResult=exit-code"}
expect:
  status: failed
  steps:
    nodeup: {error: "kops-configuration.service failed (exit-code). The end of its log:\ncannot reach the state store"}
