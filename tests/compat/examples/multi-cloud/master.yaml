# What a machine with the tag `role: master` does.
version: 1

vars:
  server-tarball: kubernetes-server-linux-${{ machine.arch }}.tar.gz
  server-tarball-hash: sidecar
  etcd-binary: null

steps:
  etcd-user:
    uses: users
    if: &master ${{ (steps.cloud.tags.role ?? '') == 'master' }}
    with:
      users: [{name: etcd, system: true}]

  server:
    uses: download
    if: *master
    with:
      urls: ["${{ vars.server-tarball }}"]
      hash: ${{ vars.server-tarball-hash }}
      to: /opt/kubernetes-server
      extract: true

  pki:
    uses: pki
    if: *master
    with:
      dir: ${{ steps.disk.mount }}/kubernetes
      node-name: ${{ steps.system.hostname }}
      names: ["${{ steps.cloud.private-ip ?? 'localhost' }}"]

  etcd:
    uses: etcd
    if: *master
    needs: [etcd-user]
    with:
      binary: ${{ vars.etcd-binary }}
      data-dir: ${{ steps.disk.mount }}/etcd
      pki: ${{ steps.pki.dir }}
      user: etcd

  control-plane:
    uses: control-plane
    if: *master
    needs: [server]
    with:
      bin-dir: /opt/kubernetes-server/kubernetes/server/bin
      etcd: ${{ steps.etcd.url }}
      pki: ${{ steps.pki.dir }}
      apiserver:
        flags:
          advertise-address: ${{ steps.cloud.private-ip }}
