# On any other machine the plugin asks nobody.
version: 1
plan:
  steps:
    cloud:
      uses: ./cloud-hetzner.wasm
      allow:
        read: [/sys/class/dmi/id]
        http: ["GET http://169.254.169.254/hetzner/v1/"]
files:
  /sys/class/dmi/id/sys_vendor: "QEMU\n"
expect:
  steps:
    cloud: {status: skipped}
  requests: []
