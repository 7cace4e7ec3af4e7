# Makes a cluster's certificates. A second directory, given the first as `ca`, makes no CA of its own.
version: 1
plan:
  steps:
    first: {uses: pki, with: {server: "https://api.example:6443", names: [api.example]}}
    second: {uses: pki, needs: [first], with: {dir: /srv/second, ca: /etc/kubernetes/pki}}
expect:
  steps:
    first: {outputs: {ca: /etc/kubernetes/pki/ca.crt, kubeconfig: /etc/kubernetes/admin.conf}}
  files:
    /etc/kubernetes/pki/ca.crt: {contains: BEGIN CERTIFICATE, mode: 0644}
    /etc/kubernetes/pki/ca.key: {mode: 0600}
    /etc/kubernetes/admin.conf: {contains: "https://api.example:6443", mode: 0600}
    /srv/second/pki/apiserver.crt: {contains: BEGIN CERTIFICATE}
