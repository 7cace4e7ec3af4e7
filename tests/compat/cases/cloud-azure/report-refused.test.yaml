# Azure reboots a machine that has not reported, so that is a failure.
version: 1
plan:
  steps:
    cloud: {uses: cloud-azure}
files: {/sys/class/dmi/id/chassis_asset_tag: 7783-7084-3265-9085-8269-3286-77}
http:
  - {request: GET http://168.63.129.16/machine, reply: {status: 403}}
expect:
  status: failed
  steps: {cloud: {error: "cannot report ready to Azure: GET /machine: status 403"}}
