# One of three masters. The same plan runs on each, and on a machine that replaces one. README.md lists the vars.
version: 1

vars:
  masters: {master-1: 10.0.0.11, master-2: 10.0.0.12, master-3: 10.0.0.13}
  name: ${{ machine.hostname }}
  load-balancer: null
  ca: ca/pki
  bin-dir: /usr/local/bin
  etcd-binary: null
  data-dir: /var/lib/etcd/main
  addons: addons
  lease: {duration: 15s, renew: 10s, retry: 2s}

steps:
  pki:
    uses: pki
    with:
      ca: ${{ vars.ca }}
      node-name: ${{ vars.name }}
      names: ["${{ vars.masters[vars.name] }}", "${{ vars.load-balancer ?? 'localhost' }}"]

  etcd:
    uses: etcd
    with:
      name: ${{ vars.name }}
      binary: ${{ vars.etcd-binary }}
      data-dir: ${{ vars.data-dir }}
      pki: ${{ steps.pki.dir }}
      log: /var/log/etcd.log
      cluster:
        - {name: master-1, peer-url: "https://${{ vars.masters.master-1 }}:2380"}
        - {name: master-2, peer-url: "https://${{ vars.masters.master-2 }}:2380"}
        - {name: master-3, peer-url: "https://${{ vars.masters.master-3 }}:2380"}

  control-plane:
    uses: control-plane
    with:
      bin-dir: ${{ vars.bin-dir }}
      etcd: ${{ steps.etcd.urls }}
      pki: ${{ steps.pki.dir }}
      apiserver:
        flags:
          advertise-address: ${{ vars.masters[vars.name] }}
      controller-manager:
        flags:
          leader-elect-lease-duration: ${{ vars.lease.duration }}
          leader-elect-renew-deadline: ${{ vars.lease.renew }}
          leader-elect-retry-period: ${{ vars.lease.retry }}

  # Only the master whose controller manager leads applies them.
  addons:
    uses: addons
    with:
      path: ${{ vars.addons }}
      kubeconfig: ${{ steps.control-plane.kubeconfig }}
      leader-election: true
    every: 60s
    watch: ["${{ vars.addons }}"]
