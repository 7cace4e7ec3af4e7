# A blank disk that attaches late is waited for, formatted, mounted and listed in fstab by its UUID.
version: 1
plan:
  steps:
    disk: {uses: disk, with: {device: /dev/disk/by-id/data, mount: /data}}
disks:
  /dev/disk/by-id/data: {holds: blank, attaches-after: 40s}
expect:
  mounts: {/data: /dev/disk/by-id/data}
  files:
    /etc/fstab: {contains: UUID=}
  log: [formatted /dev/disk/by-id/data]
  takes-at-least: 40s
  takes-at-most: 41s
