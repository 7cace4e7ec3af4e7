version: 1
steps:
  agent:
    uses: service
    with: {name: acme-agent, command: [sleep, "100001"], data: [/srv/agent]}
