# A value cannot bring a second setting with it.
version: 1
plan:
  steps:
    node: {uses: system, with: {sysctl: {vm.swappiness: "1\nkernel.panic = 1"}}}
expect:
  status: refused
  errors: ["sysctl vm.swappiness: a value is one line"]
