# The data disk has no signature but is not blank. It is left alone, and no new cluster starts on the root disk.
version: 1
plan: ../plan.yaml
vars: {bin-dir: /usr/local/bin}
disks:
  /dev/disk/by-id/google-master-pd: {holds: noise}
expect:
  status: failed
  steps:
    disk: {error: is not blank and holds no ext4 filesystem}
    pki: {status: blocked}
    etcd: {status: blocked}
    control-plane: {status: blocked}
  files: {/var/etcd: {absent: true}, /etc/srv/kubernetes: {absent: true}}
  services: {}
