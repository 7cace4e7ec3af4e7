# The binary would find this out only at its start, once the running one has been stopped.
version: 1
plan:
  steps:
    pki: {uses: pki}
    control-plane:
      uses: control-plane
      with:
        pki: ${{ steps.pki.dir }}
        apiserver: {flags: {enable-admission-plugins: "NodeRestriction,PersistentVolumeLabel"}}
installed: [/usr/local/bin/kube-apiserver]
programs:
  - command: [/usr/local/bin/kube-apiserver, --version, "**"]
    reply: {stdout: Kubernetes v1.31.0}
expect:
  status: failed
  steps:
    control-plane: {error: PersistentVolumeLabel was removed in Kubernetes 1.31}
  services: {}
