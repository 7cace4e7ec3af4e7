# A disk that has the filesystem is mounted with its data.
version: 1
plan:
  steps:
    disk: {uses: disk, with: {device: /dev/disk/by-id/data, mount: /data}}
disks:
  /dev/disk/by-id/data:
    holds: ext4
    uuid: 5f0e2c1a-7b3d-4e8f-9a6c-0d1b2c3d4e5f
    files: {/orders.db: precious}
expect:
  steps: {disk: {outputs: {uuid: 5f0e2c1a-7b3d-4e8f-9a6c-0d1b2c3d4e5f}}}
  files:
    /data/orders.db: precious
    /etc/fstab: {contains: UUID=5f0e2c1a-7b3d-4e8f-9a6c-0d1b2c3d4e5f /data ext4}
