# The server sends other bytes than the plan names.
version: 1
plan: plan.yaml
env: {ACME_TOKEN: enrol-1234567890}
http:
  - request: GET https://dl.acme.example/agent/4.2.0/agent-linux-amd64
    reply: {body: something else}
expect:
  status: failed
  steps:
    agent: {status: failed, error: hash mismatch}
  files:
    /opt/acme/bin/agent: {absent: true}
    /opt/acme/agent.json: {absent: true}
