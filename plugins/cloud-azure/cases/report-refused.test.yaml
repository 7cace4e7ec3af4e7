# Azure reboots a machine that has not reported, so every status is retried until the timeout.
version: 1
plan:
  steps:
    cloud: {uses: cloud-azure, timeout: 1m}
files: {/sys/class/dmi/id/chassis_asset_tag: 7783-7084-3265-9085-8269-3286-77}
http:
  - {request: GET http://168.63.129.16/machine, reply: {status: 403}}
expect:
  status: failed
  steps: {cloud: {error: "cannot report ready to Azure: GET /machine: status 403"}}
  takes-at-least: 1m
