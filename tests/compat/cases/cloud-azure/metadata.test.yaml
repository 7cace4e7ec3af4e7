# The machine is reported ready first. The metadata service is "gone" for its first minute.
version: 1
plan:
  steps:
    cloud: {uses: cloud-azure, with: {disks: {data: 0}, user-data: false}}
files: {/sys/class/dmi/id/chassis_asset_tag: 7783-7084-3265-9085-8269-3286-77}
http:
  - request: GET http://168.63.129.16/machine?comp=goalstate
    reply: {body: <Incarnation>7</Incarnation><ContainerId>c-1</ContainerId><InstanceId>r-1</InstanceId>}
  - request: POST http://168.63.129.16/machine?comp=health
    body-contains: <InstanceId>r-1</InstanceId><Health><State>Ready</State>
  - request: GET http://169.254.169.254/metadata/instance
    headers: {metadata: "true"}
    first: [{status: 410, until: 1m}]
    reply:
      json:
        compute: {vmId: 02aab8a4, name: node-1, location: westeurope, tagsList: [{name: role, value: worker}]}
expect:
  requests:
    - POST http://168.63.129.16/machine?comp=health
    - GET http://169.254.169.254/metadata/instance
  steps:
    cloud:
      outputs:
        instance-id: 02aab8a4
        hostname: node-1
        region: westeurope
        tags: {role: worker}
        disks: {data: /dev/disk/azure/data/by-lun/0}
  takes-at-least: 1m
