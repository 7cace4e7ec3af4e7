# A disk that holds anything else is neither formatted nor mounted.
version: 1
plan:
  steps:
    disk: {uses: disk, with: {device: /dev/disk/by-id/data, mount: /data}}
disks:
  /dev/disk/by-id/data: {holds: crypto_LUKS}
expect:
  status: failed
  steps: {disk: {error: "so it is left alone: it holds crypto_LUKS"}}
  files: {/data: {absent: true}, /etc/fstab: {absent: true}}
