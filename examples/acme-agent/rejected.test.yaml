# The agent exits while the step waits for it.
version: 1
plan: plan.yaml
env: {ACME_TOKEN: expired-1234567890}
http:
  - request: GET https://dl.acme.example/agent/4.2.0/agent-linux-amd64
    reply: {body: agent 4.2.0}
  - request: GET http://127.0.0.1:9109/status
    reply: {status: 503}
services:
  acme-agent: {exits-after: 3s, log: the token has expired}
expect:
  status: failed
  steps:
    agent: {status: failed, error: the token has expired}
  takes-at-most: 10s
