# Another program holds the lock on /etc/passwd until the step's time is up.
version: 1
plan:
  steps:
    accounts: {uses: users, timeout: 30s, with: {users: [{name: admin}]}}
programs:
  - command: [useradd, "**"]
    reply: {status: 1, stderr: "useradd: cannot lock /etc/passwd; try again later."}
expect:
  status: failed
  steps: {accounts: {error: cannot lock /etc/passwd}}
  takes-at-least: 30s
