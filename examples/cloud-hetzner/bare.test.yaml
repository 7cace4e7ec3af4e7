# A server with no private network, and no user-data, for which Hetzner answers 204.
version: 1
plan:
  steps:
    cloud:
      uses: ./cloud-hetzner.wasm
      allow:
        read: [/sys/class/dmi/id]
        http: ["GET http://169.254.169.254/hetzner/v1/"]
files:
  /sys/class/dmi/id/sys_vendor: "Hetzner\n"
http:
  - {request: "GET http://169.254.169.254/hetzner/v1/userdata", reply: {status: 204}}
  - {request: "GET http://169.254.169.254/hetzner/v1/metadata/private-networks", reply: {body: "[]\n"}}
  - {request: "GET http://169.254.169.254/hetzner/v1/metadata/public-keys", reply: {json: []}}
  - {request: "GET http://169.254.169.254/hetzner/v1/metadata/*", reply: {body: "4711"}}
expect:
  steps:
    cloud:
      outputs: {instance-id: "4711", private-ip: null, user-data: null}
