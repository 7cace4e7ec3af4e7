# A worker with a seed directory, which needs no network.
version: 1
plan: ../plan.yaml
files:
  /var/lib/cloud/seed/nocloud/meta-data: |
    instance-id: iid-1
    local-hostname: lab-1
    availability-zone: rack-3
    public-keys: [ssh-ed25519 KEY]
disks:
  /dev/disk/by-id/virtio-data: {holds: blank}
expect:
  requests: []
  mounts: {/mnt/data: /dev/disk/by-id/virtio-data}
  files:
    /etc/hostname: "lab-1\n"
    /home/admin/.ssh/authorized_keys: "ssh-ed25519 KEY\n"
    /etc/default/kubelet: {contains: topology.kubernetes.io/zone=rack-3}
