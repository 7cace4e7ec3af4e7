# With `creates` the program runs once. What it prints is the step's output.
version: 1
plan:
  steps:
    enrol: {uses: exec, with: {command: [enrol, --site, lab], creates: /var/lib/agent/id}}
programs:
  - command: [enrol, --site, lab]
    reply: {stdout: "node-42\n", writes: {/var/lib/agent/id: node-42}}
expect:
  steps: {enrol: {status: changed, outputs: {stdout: node-42}}}
