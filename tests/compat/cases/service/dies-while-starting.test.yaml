# A daemon that exits fails the step at once, with the end of its log.
version: 1
plan:
  steps:
    agent:
      uses: service
      with: {name: agent, command: [agent], ready: {tcp: "127.0.0.1:9100"}}
installed: [agent]
services:
  agent: {exits-after: 1s, log: "cannot read /etc/agent.conf"}
http:
  - {request: "tcp://127.0.0.1:9100", reply: {fault: refuse}}
expect:
  status: failed
  steps: {agent: {error: cannot read /etc/agent.conf}}
  takes-at-most: 2s
