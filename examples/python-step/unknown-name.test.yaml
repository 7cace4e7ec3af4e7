version: 1
plan: plan.yaml
files:
  /etc/os-release: "ID=tiny\n"
expect:
  status: failed
  steps:
    motd: {status: failed, error: "/etc/os-release has no 'PRETTY_NAME'"}
  files:
    /etc/motd: {absent: true}
