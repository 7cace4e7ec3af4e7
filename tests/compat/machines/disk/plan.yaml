version: 1
steps:
  disk:
    uses: disk
    with: {device: /dev/disk/by-id/data, mount: /mnt/data, if-missing: skip, wait: 100ms}
  data:
    uses: files
    when: once
    with: {files: [{path: "${{ steps.disk.mount }}/records", content: "irreplaceable\n"}]}
