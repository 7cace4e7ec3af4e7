# One plan for masters and workers, on AWS, GCE, Azure and NoCloud. README.md lists the vars.
version: 1
include: [common.yaml, master.yaml, worker.yaml, report.yaml]
instance: ${{ steps.cloud.instance-id }}

vars:
  data-disk: {aws: sdf, gce: data, azure: 0, nocloud: data}
  endpoint: {}

steps:
  cloud:
    uses: cloud
    with:
      endpoint: ${{ vars.endpoint }}
      disks:
        data: ${{ vars.data-disk }}
      user-data: false
