# A machine on Azure whose data disk never comes. Azure hears that it is ready, and the webhook why it failed.
version: 1
plan: ../plan.yaml
vars: {webhook: "https://hooks.example/boot"}
files: {/sys/class/dmi/id/chassis_asset_tag: 7783-7084-3265-9085-8269-3286-77}
http:
  - request: GET http://168.63.129.16/machine?comp=goalstate
    reply: {body: <Incarnation>7</Incarnation><ContainerId>c-1</ContainerId><InstanceId>r-1</InstanceId>}
  - request: POST http://168.63.129.16/machine?comp=health
  - request: GET http://169.254.169.254/metadata/instance
    reply: {json: {compute: {vmId: 02aab8a4, name: node-1}}}
  - {request: POST https://hooks.example/boot, body-contains: Attach the disk for /mnt/data}
expect:
  status: failed
  steps:
    disk: {error: /dev/disk/azure/data/by-lun/0}
    kubelet-flags: {status: blocked}
    report: {status: changed}
  requests: [POST http://168.63.129.16/machine, POST https://hooks.example/boot]
  files: {/etc/hostname: "node-1\n"}
