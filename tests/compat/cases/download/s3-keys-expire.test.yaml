# S3 is down for five minutes, in which the role's keys expire. New ones are fetched.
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
    first: [{json: {Code: Success, AccessKeyId: AKID, SecretAccessKey: the-secret, Token: old-token}}]
    reply: {json: {Code: Success, AccessKeyId: AKID, SecretAccessKey: the-secret, Token: new-token}}
  - {request: HEAD https://s3.us-west-2.amazonaws.com/assets/agent}
  - request: GET https://s3.us-west-2.amazonaws.com/assets/agent
    headers: {x-amz-security-token: old-token}
    first: [{status: 503, until: 5m}]
    reply: {status: 400}
  - {request: GET https://s3.us-west-2.amazonaws.com/assets/agent, reply: {body: the agent}}
expect:
  files: {/opt/agent: the agent}
