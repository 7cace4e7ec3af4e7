# A master that was not given the cluster's CAs makes none of its own, and starts nothing.
version: 1
plan: ../plan.yaml
vars: {ca: /srv/ca/pki}
machine: {hostname: master-2}
expect:
  status: failed
  steps:
    pki: {error: /srv/ca/pki/ca.crt is missing}
    etcd: {status: blocked}
  files: {/etc/kubernetes: {absent: true}}
  services: {}
