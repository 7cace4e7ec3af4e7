# A blank data disk and the server tarball become two etcd members and a control plane, with its addons.
version: 1
plan: ../plan.yaml
vars:
  server-tarball: https://dl.example/server.tar.gz
  server-tarball-hash: sha256:3749c73d39da7028058a0608780a6942af3e5c3928935a107364bf1da4f9e44a
  address: 10.0.0.1
disks:
  /dev/disk/by-id/google-master-pd: {holds: blank}
programs:
  - {command: [etcd, --version], reply: {stdout: "etcd Version: 3.5.21"}}
  - command: [/opt/kubernetes-server/kubernetes/server/bin/kube-apiserver, --version, "**"]
services:
  # Each writes the start of a log, which names its member and its cluster.
  etcd:
    writes: {/var/etcd/data/member/wal/0.wal: &log "\b\0\0\0\0\0\0\0\b\x01\x1a\x04\b\x0a\x10\x0c"}
  etcd-events:
    writes: {/var/etcd/data-events/member/wal/0.wal: *log}
http:
  - request: GET https://dl.example/server.tar.gz
    reply:
      # Three empty programs in kubernetes/server/bin.
      base64: |
        H4sIAAAAAAACA+3TQQ6DIBBAUY7iBQioGT0P0ok1IDYD9Pwldtemi2paF87bDJkNiw8uD0gBE0YVke5IapiCcmUrzW16rsROuugB
        1lm8zvdzDbptRKXFH+SYDJXrxTm5z/3tEhIt3iPJ2QQzbn4I3/fvuga4/8H9o73iJftj/n+tuT9jjP3SA7x2AIIACgAA
  - {request: "GET https://127.0.0.1:2379/*", reply: {json: {health: "true"}}}
  - {request: "GET https://127.0.0.1:4002/*", reply: {json: {health: "true"}}}
  - request: GET https://127.0.0.1:6443/readyz
    first: [{fault: refuse, times: 2}, {status: 500}]
  - request: GET https://127.0.0.1:10257/healthz
  - request: GET https://127.0.0.1:10259/readyz
  # The kinds that the addons use.
  - request: GET https://127.0.0.1:6443/api/v1
    reply: {json: {resources: [{name: serviceaccounts, kind: ServiceAccount, namespaced: true}]}}
  - request: GET https://127.0.0.1:6443/apis/storage.k8s.io/v1
    reply: {json: {resources: [{name: storageclasses, kind: StorageClass, namespaced: false}]}}
  - request: GET https://127.0.0.1:6443/apis/rbac.authorization.k8s.io/v1
    reply:
      json:
        resources:
          - {name: clusterroles, kind: ClusterRole, namespaced: false}
          - {name: clusterrolebindings, kind: ClusterRoleBinding, namespaced: false}
  - {request: "GET https://127.0.0.1:6443/api/v1/namespaces/kube-system/serviceaccounts/default", reply: {json: {}}}
  - {request: "GET https://127.0.0.1:6443/api/v1/namespaces/kube-system/configmaps/*", reply: {status: 404}}
  # The cluster's first binding and the four addons are absent, and are then created.
  - request: GET https://127.0.0.1:6443/*
    first: [{status: 404, times: 5}]
    reply: {json: &object {metadata: {uid: u, resourceVersion: "1"}}}
  - {request: "PATCH https://127.0.0.1:6443/*", first: [{status: 201, json: *object, times: 3}], reply: {json: *object}}
  - {request: "POST https://127.0.0.1:6443/*", reply: {status: 201, json: *object}}
  - {request: "PUT https://127.0.0.1:6443/*", reply: {json: *object}}
expect:
  steps: {addons: {outputs: {created: 4}}}
  mounts: {/mnt/disks/master-pd: /dev/disk/by-id/google-master-pd}
  files:
    /var/etcd: {link: /mnt/disks/master-pd/var/etcd}
    /mnt/disks/master-pd/var/etcd/data: {mode: 0700, owner: etcd}
    /mnt/disks/master-pd/srv/kubernetes/pki/ca.key: {mode: 0600}
  services:
    etcd: [--data-dir=/var/etcd/data]
    etcd-events: [--data-dir=/var/etcd/data-events]
    kube-apiserver:
      - --advertise-address=10.0.0.1
      - --etcd-servers=https://127.0.0.1:2379
      - --etcd-servers-overrides=/events#https://127.0.0.1:4002
    kube-controller-manager: [--bind-address=127.0.0.1]
    kube-scheduler: [--bind-address=127.0.0.1]
