# Only 403, 404 and 405 mean that the service has no tokens. After any other refusal, nothing is asked without one.
version: 1
plan:
  steps:
    get:
      uses: download
      with:
        urls: s3://assets/agent
        hash: sha256:c770ef7d03b6965625b626eb0871705a566d6a89a39bb670f0cccffbac97270d
        to: /opt/agent
        metadata-endpoint: metadata.example
http:
  - {request: PUT http://metadata.example/latest/api/token, reply: {status: 400}}
  - {request: HEAD https://s3.us-east-1.amazonaws.com/assets/agent, reply: {status: 403}}
  - {request: GET https://s3.us-east-1.amazonaws.com/assets/agent, reply: {status: 403}}
expect:
  status: failed
  steps: {get: {error: "PUT /latest/api/token: status 400"}}
