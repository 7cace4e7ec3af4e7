version: 1
steps:
  disk:
    uses: disk
    with: {device: /dev/disk/by-id/data, mount: /mnt/data}
