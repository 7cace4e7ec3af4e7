# Another API server with the same certificates has the port. Its replies do not count as readiness.
version: 1
plan:
  steps:
    pki: {uses: pki}
    control-plane:
      uses: control-plane
      with:
        pki: ${{ steps.pki.dir }}
        apiserver: {flags: {advertise-address: 10.0.0.1}}
installed: [/usr/local/bin/kube-apiserver, /usr/local/bin/kube-controller-manager, /usr/local/bin/kube-scheduler]
programs:
  - command: [/usr/local/bin/kube-apiserver, --version, "**"]
services:
  kube-apiserver: {exits-after: 1s, log: "listen tcp 0.0.0.0:6443: bind: address already in use"}
http:
  - request: GET https://127.0.0.1:*
expect:
  status: failed
  steps: {control-plane: {error: address already in use}}
