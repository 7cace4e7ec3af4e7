# The download breaks off once, and the agent takes a minute to enrol.
version: 1
plan: plan.yaml
env: {ACME_TOKEN: enrol-1234567890}
http:
  - request: GET https://dl.acme.example/agent/4.2.0/agent-linux-amd64
    first: [{fault: cut, body: agent 4.2.0}]
    reply: {body: agent 4.2.0}
  - request: GET http://127.0.0.1:9109/status
    first: [{fault: refuse, until: 2s}, {status: 503, until: 1m}]
    reply: {json: {agent-id: a-17}}
expect:
  files:
    /opt/acme/bin/agent: {content: agent 4.2.0, mode: 0755}
    /opt/acme/agent.json: {contains: enrol-1234567890, mode: 0600}
  services:
    acme-agent: [/opt/acme/agent.json]
  steps:
    agent: {status: changed, outputs: {agent-id: a-17}}
  takes-at-least: 1m
