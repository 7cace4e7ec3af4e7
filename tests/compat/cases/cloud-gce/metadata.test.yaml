# The instance's keys come before the project's, and short attributes are its tags.
version: 1
plan:
  steps:
    cloud: {uses: cloud-gce, with: {disks: {data: master-pd}}}
files: {/sys/class/dmi/id/product_name: Google Compute Engine}
http:
  - request: GET http://169.254.169.254/computeMetadata/v1/instance/id
    headers: &google {metadata-flavor: Google}
    reply: {headers: *google, body: "4520031799"}
  - request: GET http://169.254.169.254/computeMetadata/v1/instance/zone
    reply: {headers: *google, body: projects/1/zones/europe-west4-a}
  - request: GET http://169.254.169.254/computeMetadata/v1/instance/attributes/
    reply: {headers: *google, json: {role: worker, ssh-keys: "ann:ssh-ed25519 OWN"}}
  - request: GET http://169.254.169.254/computeMetadata/v1/project/attributes/
    reply: {headers: *google, json: {ssh-keys: "bob:ssh-ed25519 SHARED"}}
  - request: GET http://169.254.169.254/*
    reply: {headers: *google, status: 404}
expect:
  steps:
    cloud:
      outputs:
        instance-id: "4520031799"
        region: europe-west4
        ssh-keys: [ssh-ed25519 OWN, ssh-ed25519 SHARED]
        tags: {role: worker}
        disks: {data: /dev/disk/by-id/google-master-pd}
