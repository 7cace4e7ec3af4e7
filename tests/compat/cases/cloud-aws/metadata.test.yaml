# The service is unreachable at first. Every request then carries the token.
version: 1
plan:
  steps:
    cloud: {uses: cloud-aws, with: {disks: {data: vol-0abc}}}
files: {/sys/class/dmi/id/bios_vendor: Amazon EC2}
http:
  - request: PUT http://169.254.169.254/latest/api/token
    first: [{fault: refuse, until: 10s}]
    reply: {body: session-token}
  - {request: "PUT http://[fd00:ec2::254]/latest/api/token", reply: {fault: refuse}}
  - request: GET http://169.254.169.254/latest/dynamic/instance-identity/document
    headers: &token {x-aws-ec2-metadata-token: session-token}
    reply: {json: {instanceId: i-0abc, region: eu-west-1, availabilityZone: eu-west-1b, privateIp: 10.0.0.1}}
  - {request: GET http://169.254.169.254/latest/meta-data/tags/instance, headers: *token, reply: {body: role}}
  - {request: GET http://169.254.169.254/latest/meta-data/tags/instance/role, headers: *token, reply: {body: worker}}
  - {request: GET http://169.254.169.254/latest/*, headers: *token, reply: {status: 404}}
expect:
  steps:
    cloud:
      outputs:
        instance-id: i-0abc
        zone: eu-west-1b
        private-ip: 10.0.0.1
        tags: {role: worker}
        disks: {data: /dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_vol0abc}
  takes-at-least: 10s
