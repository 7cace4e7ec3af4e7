# A CA that cannot be read is never replaced, and nothing else is written.
version: 1
plan:
  steps:
    pki: {uses: pki}
files: {/etc/kubernetes/pki/ca.crt: half a certificate}
expect:
  status: failed
  steps: {pki: {error: "ca.crt cannot be used, and is never replaced"}}
  files:
    /etc/kubernetes/pki/ca.crt: half a certificate
    /etc/kubernetes/pki/ca.key: {absent: true}
