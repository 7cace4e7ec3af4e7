# The step continues once the time is plausible.
version: 1
machine: {clock: "2025-12-31T23:59:00Z"}
plan:
  steps:
    pki: {uses: pki}
expect:
  files: {/etc/kubernetes/pki/ca.crt: {contains: BEGIN CERTIFICATE}}
  takes-at-least: 59s
