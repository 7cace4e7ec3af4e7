# An arm64 machine with /var/lib/toolbox, whose mirror is down for the first five minutes.
version: 1
machine: {arch: arm64}
plan:
  steps:
    nodeup:
      uses: nodeup
      with:
        urls: {amd64: https://dl.example/amd64/nodeup, arm64: https://dl.example/arm64/nodeup}
        hash: 50fda23bf0a5115d4f893dc10d122c10a4705f47688f5620e80611c092d4053e
        conf: {kube_env.yaml: "ClusterName: demo"}
        machine-id: false
files:
  /var/lib/toolbox: {directory: true}
http:
  - {request: GET https://dl.example/arm64/nodeup, first: [{status: 503, until: 5m}], reply: {body: the program}}
programs:
  - command: [/var/lib/toolbox/kops/bin/nodeup, --install-systemd-unit, --conf=/var/lib/toolbox/kops/conf/kube_env.yaml, --v=8]
expect:
  files:
    /var/lib/toolbox/kops/bin/nodeup: {content: the program, mode: 0755}
    /var/lib/toolbox/kops/conf/kube_env.yaml: {content: "ClusterName: demo", mode: 0644}
    /opt/kops: {absent: true}
  commands: [[/var/lib/toolbox/kops/bin/nodeup, "**"]]
  takes-at-least: 5m
