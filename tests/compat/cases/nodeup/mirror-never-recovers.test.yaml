# The step ends at its deadline, with the mirror's last error, and nodeup never runs.
version: 1
plan:
  steps:
    nodeup:
      uses: nodeup
      with: {urls: https://dl.example/nodeup, hash: 50fda23bf0a5115d4f893dc10d122c10a4705f47688f5620e80611c092d4053e, machine-id: false}
http:
  - {request: GET https://dl.example/nodeup, reply: {status: 503}}
expect:
  status: failed
  steps: {nodeup: {error: status 503}}
  commands: []
  takes-at-least: 10m
