# A refusal is not retried.
version: 1
plan:
  steps:
    report: {uses: webhook, with: {url: "https://hooks.example/boot", body: up}}
http:
  - {request: POST https://hooks.example/boot, reply: {status: 403, body: revoked}}
expect:
  status: failed
  steps: {report: {error: status 403 revoked}}
  takes-at-most: 0s
