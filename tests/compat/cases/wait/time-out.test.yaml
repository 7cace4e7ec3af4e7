# The time-out quotes the last answer.
version: 1
plan:
  steps:
    gate: {uses: wait, timeout: 30s, with: {http: "https://api.example/ready"}}
http:
  - {request: GET https://api.example/ready, reply: {status: 503, body: still migrating}}
expect:
  status: failed
  steps: {gate: {error: status 503 still migrating}}
  log: [timed out after 30s]
