# The seed is on a volume labelled `cidata`, which is mounted only to be read.
version: 1
plan:
  steps:
    cloud: {uses: cloud-nocloud, with: {disks: {data: data}}}
    copy:
      uses: files
      with: {files: [{path: /root/user-data, content: "${{ steps.cloud.user-data }}"}]}
disks:
  /dev/sr0:
    holds: iso9660
    label: cidata
    files:
      /meta-data: |
        instance-id: iid-1
        local-hostname: lab-1
      /user-data: for this machine alone
expect:
  steps:
    cloud:
      outputs: {instance-id: iid-1, hostname: lab-1, disks: {data: /dev/disk/by-id/virtio-data}}
  files:
    /root/user-data: {content: for this machine alone, mode: 0600}
    /run/bootwright-seed/cloud/meta-data: {absent: true}
