# Bytes that do not match the sidecar never reach the final path.
version: 1
plan:
  steps:
    agent:
      uses: download
      with: {urls: [https://dl.example/agent], hash: sidecar, to: /usr/local/bin/agent}
files: {/usr/local/bin/agent: the last release}
http:
  - request: GET https://dl.example/agent.sha256
    reply: {body: "c770ef7d03b6965625b626eb0871705a566d6a89a39bb670f0cccffbac97270d  agent\n"}
  - {request: GET https://dl.example/agent, reply: {body: an impostor}}
expect:
  status: failed
  steps: {agent: {error: "c770ef7d03b6965625b626eb0871705a566d6a89a39bb670f0cccffbac97270d"}}
  files: {/usr/local/bin/agent: the last release}
