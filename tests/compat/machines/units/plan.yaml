version: 1
steps:
  agent:
    uses: service
    with: {name: acme-agent, command: [sleep, "100001"], env: {MODE: plain}}
  confined:
    uses: service
    allow: {service: [confined], run: [[sleep, "*"]], write: [/srv/confined]}
    with: {name: confined, command: [sleep, "100002"]}
