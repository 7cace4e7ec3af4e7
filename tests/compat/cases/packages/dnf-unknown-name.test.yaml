# A wrong name fails at once, in dnf's words.
version: 1
plan:
  steps:
    packages: {uses: packages, with: {install: [contianerd]}}
programs:
  - {command: [rpm, --query, "**"], reply: {status: 1}}
  - command: [dnf, install, "**"]
    reply: {status: 1, stderr: "Error: Unable to find a match: contianerd"}
expect:
  status: failed
  steps: {packages: {error: "Unable to find a match: contianerd"}}
  takes-at-most: 0s
