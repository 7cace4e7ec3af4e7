# The first mirror lacks the file, the second stalls and the third has other bytes. The fourth is right.
version: 1
plan:
  steps:
    agent:
      uses: download
      with:
        urls: [https://a.example/agent, https://b.example/agent, https://c.example/agent, https://d.example/agent]
        hash: sha256:c770ef7d03b6965625b626eb0871705a566d6a89a39bb670f0cccffbac97270d
        to: /usr/local/bin/agent
        mode: 0755
http:
  - {request: GET https://a.example/agent, reply: {status: 404}}
  - {request: GET https://b.example/agent, reply: {fault: stall, body: the agent}}
  - {request: GET https://c.example/agent, reply: {body: an impostor}}
  - {request: GET https://d.example/agent, reply: {body: the agent}}
expect:
  files:
    /usr/local/bin/agent: {content: the agent, mode: 0755}
  log: [status 404]
  takes-at-most: 1m
