# With `after`, it reports how another step ended, and outlasts a busy server.
version: 1
plan:
  steps:
    enrol: {uses: exec, with: {command: [enrol]}}
    report:
      uses: webhook
      after: [enrol]
      with:
        url: https://hooks.example/boot
        json: {error: "${{ steps.enrol.error }}"}
programs:
  - {command: [enrol], reply: {status: 3, stderr: no token}}
http:
  - request: POST https://hooks.example/boot
    headers: {content-type: application/json}
    body-contains: '{"error":"enrol exited with status 3: no token"}'
    first: [{status: 503, times: 2}]
    reply: {status: 204}
expect:
  status: failed
  steps: {report: {status: changed}}
  log: [which gave status 204]
