# On another vendor's machine it skips, and sends nothing.
version: 1
plan:
  steps:
    cloud: {uses: cloud-aws}
files: {/sys/class/dmi/id/sys_vendor: QEMU}
expect:
  steps: {cloud: {status: skipped}}
  requests: []
