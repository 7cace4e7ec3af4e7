# What needs the gate runs only once the port is open.
version: 1
plan:
  steps:
    database: {uses: wait, with: {tcp: "db.example:5432"}}
    mark: {uses: files, needs: [database], with: {files: [{path: /run/ready, content: "yes"}]}}
http:
  - request: tcp://db.example:5432
    first: [{fault: refuse, until: 20s}]
expect:
  steps: {database: {status: unchanged}}
  files: {/run/ready: "yes"}
  takes-at-least: 20s
  takes-at-most: 21s
