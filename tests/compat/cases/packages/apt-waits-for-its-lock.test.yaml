# Only the missing package is installed, once another apt has finished.
version: 1
plan:
  steps:
    packages: {uses: packages, with: {install: [curl, containerd=1.7.*]}}
programs:
  - command: [dpkg-query, "**"]
    first:
      - stdout: "installed\tcurl\tamd64\t7.88.1\t\n"
    reply:
      stdout: "installed\tcurl\tamd64\t7.88.1\t\ninstalled\tcontainerd\tamd64\t1.7.24\t\n"
  - command: [apt-get, update, "**"]
  - command: [apt-get, install, "**"]
    first:
      - {until: 2m, status: 100, stderr: "E: Could not get lock /var/lib/dpkg/lock-frontend"}
expect:
  steps: {packages: {outputs: {manager: apt}}}
  log: [installed containerd=1.7.*]
  takes-at-least: 2m
