# A master on GCE, with its certificates and etcd's data on the data disk.
version: 1
plan: ../plan.yaml
vars:
  server-tarball: https://dl.example/server.tar.gz
  server-tarball-hash: sha256:3749c73d39da7028058a0608780a6942af3e5c3928935a107364bf1da4f9e44a
files: {/sys/class/dmi/id/product_name: Google Compute Engine}
disks:
  /dev/disk/by-id/google-data: {holds: blank}
programs:
  - {command: [etcd, --version], reply: {stdout: "etcd Version: 3.5.21"}}
  - command: [/opt/kubernetes-server/kubernetes/server/bin/kube-apiserver, --version, "**"]
services:
  etcd:
    # The start of a log, which names the member and its cluster.
    writes: {/mnt/data/etcd/member/wal/0.wal: "\b\0\0\0\0\0\0\0\b\x01\x1a\x04\b\x0a\x10\x0c"}
http:
  - request: GET http://169.254.169.254/computeMetadata/v1/instance/id
    reply: {headers: &google {metadata-flavor: Google}, body: "4520031799"}
  - request: GET http://169.254.169.254/computeMetadata/v1/instance/hostname
    reply: {headers: *google, body: master-1}
  - request: GET http://169.254.169.254/computeMetadata/v1/instance/network-interfaces/0/ip
    reply: {headers: *google, body: 10.0.0.2}
  - request: GET http://169.254.169.254/computeMetadata/v1/instance/attributes/
    reply: {headers: *google, json: {role: master}}
  - {request: GET http://169.254.169.254/*, reply: {headers: *google, status: 404}}
  - request: GET https://dl.example/server.tar.gz
    reply:
      # Three empty programs in kubernetes/server/bin.
      base64: |
        H4sIAAAAAAACA+3TQQ6DIBBAUY7iBQioGT0P0ok1IDYD9Pwldtemi2paF87bDJkNiw8uD0gBE0YVke5IapiCcmUrzW16rsROuugB
        1lm8zvdzDbptRKXFH+SYDJXrxTm5z/3tEhIt3iPJ2QQzbn4I3/fvuga4/8H9o73iJftj/n+tuT9jjP3SA7x2AIIACgAA
  # etcd and the three components.
  - {request: "GET https://127.0.0.1:*", reply: {json: {health: "true"}}}
expect:
  steps: {kubelet-flags: {status: skipped}}
  mounts: {/mnt/data: /dev/disk/by-id/google-data}
  files:
    /etc/hostname: "master-1\n"
    /mnt/data/kubernetes/pki/ca.key: {mode: 0600}
  services:
    etcd: [--data-dir=/mnt/data/etcd]
    kube-apiserver: [--advertise-address=10.0.0.2]
