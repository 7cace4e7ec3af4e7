# The repository has no such release, so nothing is installed and the machine does not join.
version: 1
plan: ../plan.yaml
vars: {repository: "https://packages.example/deb/"}
files:
  /etc/kubernetes/join-token: {content: abcdef.0123456789abcdef, mode: 0600}
installed: [apt-get]
programs:
  - command: [dpkg-query, "**"]
http:
  - {request: GET https://packages.example/deb/Release.key, reply: {status: 404}}
expect:
  status: failed
  steps:
    packages: {error: "Release.key: status 404"}
    join: {status: blocked}
  files:
    /etc/apt/sources.list.d/bootwright-kubernetes.sources: {absent: true}
