# The error says what to switch on.
version: 1
plan:
  steps:
    cloud: {uses: cloud-aws}
files: {/sys/class/dmi/id/bios_vendor: Amazon EC2}
http:
  - {request: PUT http://169.254.169.254/*, reply: {status: 403}}
  - {request: GET http://169.254.169.254/*, reply: {status: 403}}
expect:
  status: failed
  steps: {cloud: {error: enable the metadata service in the instance's options}}
