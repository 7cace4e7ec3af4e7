# The step ends when the daemon answers, and its data directory is made for it.
version: 1
plan:
  steps:
    agent:
      uses: service
      with:
        name: agent
        command: [agent, --port=9100]
        user: agent
        data: [/var/lib/agent]
        ready: {http: "http://127.0.0.1:9100/ready"}
users: [agent]
installed: [agent]
http:
  - request: GET http://127.0.0.1:9100/ready
    first: [{fault: refuse, until: 2s}, {status: 503, until: 5s}]
expect:
  services: {agent: [--port=9100]}
  files:
    /var/lib/agent: {mode: 0700, owner: agent}
  takes-at-least: 5s
