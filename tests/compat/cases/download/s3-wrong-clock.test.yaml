# The clock is never set. The step waits for that, and names it.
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
  - {request: PUT http://metadata.example/latest/api/token, reply: {body: session-token}}
  - {request: GET http://metadata.example/latest/meta-data/placement/region, reply: {body: us-west-2}}
  - {request: GET http://metadata.example/latest/meta-data/iam/security-credentials/, reply: {body: nodes}}
  - request: GET http://metadata.example/latest/meta-data/iam/security-credentials/nodes
    reply: {json: {Code: Success, AccessKeyId: AKID, SecretAccessKey: the-secret, Token: new-token}}
  - {request: HEAD https://s3.us-west-2.amazonaws.com/assets/agent, reply: {status: 403}}
  - request: GET https://s3.us-west-2.amazonaws.com/assets/agent
    reply: {status: 403, body: <Error><Code>RequestTimeTooSkewed</Code></Error>}
expect:
  status: failed
  steps: {get: {error: clock is over 15 minutes off}}
  takes-at-least: 10m
