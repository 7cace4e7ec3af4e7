# Each setting is also stored for later boots.
version: 1
plan:
  steps:
    node:
      uses: system
      with:
        hostname: worker-1
        machine-id: true
        modules: [br_netfilter]
        sysctl: {net.ipv4.ip_forward: 1}
        swap: off
files:
  /etc/fstab: "/swapfile none swap sw 0 0\n"
  /var/lib/dbus/machine-id: 0123456789abcdef0123456789abcdef
expect:
  steps: {node: {outputs: {hostname: worker-1}}}
  files:
    /etc/hostname: "worker-1\n"
    /etc/machine-id: "0123456789abcdef0123456789abcdef\n"
    /etc/modules-load.d/zz-bootwright-node.conf: {contains: br_netfilter}
    /etc/sysctl.d/zz-bootwright-node.conf: {contains: net.ipv4.ip_forward = 1}
    /etc/fstab: {contains: "# /swapfile"}
    /etc/systemd/system/swap.target: ""
