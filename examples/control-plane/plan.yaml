# A Kubernetes control plane on one machine, with its state on a data disk. README.md lists the vars.
version: 1

vars:
  device: /dev/disk/by-id/google-master-pd
  mount: /mnt/disks/master-pd
  server-tarball: kubernetes-server-linux-${{ machine.arch }}.tar.gz
  server-tarball-hash: sidecar
  bin-dir: null
  etcd-binary: null
  etcd-image: null
  etcd-engine: null
  event-store: null
  nodes: 100
  address: null
  port: 6443
  addons: addons

steps:
  disk:
    uses: disk
    with:
      device: ${{ vars.device }}
      mount: ${{ vars.mount }}
      options: [discard]
      format-options: [-E, "lazy_itable_init=0,lazy_journal_init=0,discard"]
      if-missing: skip

  # Whatever writes below these links needs this step. Without a disk, the paths are plain directories.
  links:
    uses: files
    if: ${{ steps.disk.status != 'skipped' }}
    with:
      directories:
        - {path: "${{ vars.mount }}/var/etcd", mode: 0750, owner: "root:etcd"}
        - {path: "${{ vars.mount }}/srv/kubernetes"}
        - {path: "${{ vars.mount }}/srv/sshproxy"}
      links:
        - {path: /var/etcd, target: "${{ vars.mount }}/var/etcd"}
        - {path: /etc/srv/kubernetes, target: "${{ vars.mount }}/srv/kubernetes"}
        - {path: /etc/srv/sshproxy, target: "${{ vars.mount }}/srv/sshproxy"}
    needs: [etcd-user]

  etcd-user:
    uses: users
    with:
      users: [{name: etcd, system: true}]

  pki:
    uses: pki
    needs: [links]
    with:
      dir: /etc/srv/kubernetes
      server: https://127.0.0.1:${{ vars.port }}
      names: ["${{ vars.address ?? 'localhost' }}"]

  etcd:
    uses: etcd
    needs: [links, etcd-user]
    with:
      binary: ${{ vars.etcd-binary }}
      image: ${{ vars.etcd-image }}
      engine: ${{ vars.etcd-engine }}
      data-dir: /var/etcd/data
      pki: ${{ steps.pki.dir }}
      quota: 4GiB
      user: etcd
      log: /var/log/etcd.log

  etcd-events:
    uses: etcd
    if: ${{ vars.event-store == null }}
    needs: [links, etcd-user]
    with:
      binary: ${{ vars.etcd-binary }}
      image: ${{ vars.etcd-image }}
      engine: ${{ vars.etcd-engine }}
      data-dir: /var/etcd/data-events
      client-url: https://127.0.0.1:4002
      peer-url: https://127.0.0.1:2381
      pki: ${{ steps.pki.dir }}
      quota: 4GiB
      user: etcd
      log: /var/log/etcd-events.log

  server:
    uses: download
    if: ${{ vars.bin-dir == null }}
    with:
      urls: ["${{ vars.server-tarball }}"]
      hash: ${{ vars.server-tarball-hash }}
      to: /opt/kubernetes-server
      extract: true

  control-plane:
    uses: control-plane
    needs: [server]
    with:
      bin-dir: ${{ vars.bin-dir ?? '/opt/kubernetes-server/kubernetes/server/bin' }}
      etcd: ${{ steps.etcd.url }}
      events-etcd: ${{ vars.event-store ?? steps.etcd-events.url }}
      pki: ${{ steps.pki.dir }}
      nodes: ${{ vars.nodes }}
      limits: {open-files: 65536}
      apiserver:
        flag-files: [flags/apiserver]
        flags:
          secure-port: ${{ vars.port }}
          advertise-address: ${{ vars.address }}
      controller-manager:
        flag-files: [flags/controller-manager]
      scheduler:
        flag-files: [flags/scheduler]

  addons:
    uses: addons
    with:
      path: ${{ vars.addons }}
      kubeconfig: ${{ steps.control-plane.kubeconfig }}
    every: 60s
    watch: ["${{ vars.addons }}"]
