# A flag that would send the script to another server is refused, and not passed over.
version: 1
plan: ../plan.yaml
env: {KUBECTL_OPTS: "--server=127.0.0.1:8080"}
expect:
  status: refused
  errors: [cannot use --server]
