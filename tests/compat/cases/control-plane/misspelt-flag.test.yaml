# A flag that the binary does not know is found before anything starts.
version: 1
plan:
  steps:
    pki: {uses: pki}
    control-plane:
      uses: control-plane
      with:
        pki: ${{ steps.pki.dir }}
        apiserver: {flags: {audit-log-maxsise: 100}}
installed: [/usr/local/bin/kube-apiserver]
programs:
  - command: [/usr/local/bin/kube-apiserver, --version, --audit-log-maxsise=100]
    reply: {status: 1, stderr: "Error: unknown flag: --audit-log-maxsise"}
expect:
  status: failed
  steps:
    control-plane: {error: "kube-apiserver refuses its flags: unknown flag: --audit-log-maxsise"}
  services: {}
