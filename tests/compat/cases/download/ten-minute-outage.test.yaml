# The only mirror is down for ten minutes, and then cuts its first reply short.
version: 1
plan:
  steps:
    agent:
      uses: download
      timeout: 15m
      with:
        urls: [https://dl.example/agent]
        hash: sha256:c770ef7d03b6965625b626eb0871705a566d6a89a39bb670f0cccffbac97270d
        to: /usr/local/bin/agent
http:
  - request: GET https://dl.example/agent
    first:
      - {fault: refuse, until: 5m}
      - {status: 503, until: 10m}
      - {fault: cut, body: the agent}
    reply: {body: the agent}
expect:
  files: {/usr/local/bin/agent: the agent}
  takes-at-least: 10m
  takes-at-most: 11m
