# The whole plan on a Hetzner server whose network and volume come late.
version: 1
plan: plan.yaml
files:
  /sys/class/dmi/id/sys_vendor: "Hetzner\n"
disks:
  /dev/disk/by-id/scsi-0HC_Volume_100200300: {attaches-after: 40s}
http:
  - request: GET http://169.254.169.254/hetzner/v1/metadata/private-networks
    first: [{fault: refuse, until: 20s}]
    reply: {body: "- ip: 10.0.0.2\n  alias_ips: []\n"}
  - {request: "GET http://169.254.169.254/hetzner/v1/metadata/instance-id", reply: {body: "4711"}}
  - {request: "GET http://169.254.169.254/hetzner/v1/metadata/hostname", reply: {body: web-1}}
  - {request: "GET http://169.254.169.254/hetzner/v1/metadata/region", reply: {body: eu-central}}
  - {request: "GET http://169.254.169.254/hetzner/v1/metadata/availability-zone", reply: {body: fsn1-dc14}}
  - request: GET http://169.254.169.254/hetzner/v1/metadata/public-keys
    reply: {json: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 ops]}
expect:
  steps:
    cloud:
      outputs: {name: hetzner, instance-id: "4711", private-ip: 10.0.0.2}
  mounts:
    /mnt/data: /dev/disk/by-id/scsi-0HC_Volume_100200300
  files:
    /etc/hostname: "web-1\n"
    /home/admin/.ssh/authorized_keys: {contains: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 ops}
    /etc/default/kubelet: {contains: zone=fsn1-dc14}
