# A worker on AWS, which reports its boot.
version: 1
plan: ../plan.yaml
vars: {webhook: "https://hooks.example/boot"}
may-repeat: [report]
files: {/sys/class/dmi/id/bios_vendor: Amazon EC2}
disks:
  /dev/sdf: {holds: blank}
http:
  - {request: PUT http://169.254.169.254/latest/api/token, reply: {body: session-token}}
  - request: GET http://169.254.169.254/latest/dynamic/instance-identity/document
    reply: {json: {instanceId: i-0abc, region: eu-west-1, availabilityZone: eu-west-1b, privateIp: 10.0.0.1}}
  - {request: GET http://169.254.169.254/latest/meta-data/local-hostname, reply: {body: ip-10-0-0-1}}
  - {request: GET http://169.254.169.254/latest/meta-data/public-keys/, reply: {body: 0=admin}}
  - {request: GET http://169.254.169.254/latest/meta-data/public-keys/0/openssh-key, reply: {body: ssh-ed25519 KEY}}
  - {request: GET http://169.254.169.254/latest/meta-data/tags/instance, reply: {status: 404}}
  - {request: POST https://hooks.example/boot, body-contains: '"instance":"i-0abc"'}
expect:
  steps: {report: {status: changed}, control-plane: {status: skipped}}
  mounts: {/mnt/data: /dev/sdf}
  files:
    /etc/hostname: "ip-10-0-0-1\n"
    /home/admin/.ssh/authorized_keys: "ssh-ed25519 KEY\n"
    /etc/default/kubelet: {contains: topology.kubernetes.io/zone=eu-west-1b}
