# A program that fails on every try fails its step, and blocks what needs it.
version: 1
plan:
  steps:
    enrol: {uses: exec, retries: 2, with: {command: [enrol]}}
    mark: {uses: files, needs: [enrol], with: {files: [{path: /etc/enrolled, content: "yes"}]}}
programs:
  - {command: [enrol], reply: {status: 3, stderr: the token has expired}}
expect:
  status: failed
  steps:
    enrol: {error: "enrol exited with status 3: the token has expired"}
    mark: {status: blocked}
  commands: [[enrol], [enrol], [enrol]]
  files: {/etc/enrolled: {absent: true}}
