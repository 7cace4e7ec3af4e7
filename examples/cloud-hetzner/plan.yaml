# ../multi-cloud/plan.yaml with one more cloud. Only the `cloud` step differs.
version: 1
include: [../multi-cloud/common.yaml, ../multi-cloud/master.yaml, ../multi-cloud/worker.yaml, ../multi-cloud/report.yaml]
instance: ${{ steps.cloud.instance-id }}

vars:
  data-disk: {hetzner: 100200300, aws: sdf, gce: data, azure: 0, nocloud: data}
  endpoint: {hetzner: "http://169.254.169.254"}

steps:
  cloud:
    uses: [./cloud-hetzner.wasm, cloud]
    with:
      endpoint: ${{ vars.endpoint }}
      disks:
        data: ${{ vars.data-disk }}
      user-data: false
    allow:
      read: [/sys/class/dmi/id]
      http: ["GET ${{ vars.endpoint.hetzner }}/hetzner/v1/metadata"]
    # It names the disk to format and the keys that may log in, so the plan trusts it as it does a built-in.
    trusted: true
