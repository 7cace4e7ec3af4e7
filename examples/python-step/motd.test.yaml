version: 1
plan: plan.yaml
machine: {hostname: web-1}
files:
  /etc/os-release: {link: ../usr/lib/os-release}
  /usr/lib/os-release: |
    # A comment.
    ID=debian
    PRETTY_NAME="Debian GNU/Linux 12 (bookworm)"
expect:
  files:
    /etc/motd: "web-1 runs Debian GNU/Linux 12 (bookworm).\n"
