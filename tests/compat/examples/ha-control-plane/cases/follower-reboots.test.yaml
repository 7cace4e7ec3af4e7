# master-2 comes back with its data. It resumes, uses all three members, and leaves the addons to the leader.
version: 1
plan: ../plan.yaml
# So that the case holds no key, `pki` makes a CA of its own.
vars: {ca: null}
machine: {hostname: master-2}
installed: [/usr/local/bin/kube-apiserver, /usr/local/bin/kube-controller-manager, /usr/local/bin/kube-scheduler]
files:
  # The start of a log, which names member a of cluster c.
  /var/lib/etcd/main/member/wal/0.wal: "\b\0\0\0\0\0\0\0\b\x01\x1a\x04\b\x0a\x10\x0c"
programs:
  - {command: [etcd, --version], reply: {stdout: "etcd Version: 3.5.21"}}
  - command: [/usr/local/bin/kube-apiserver, --version, "**"]
  - command: [/usr/local/bin/kube-controller-manager, --version, "**"]
http:
  - request: GET https://10.0.0.11:2380/members
    reply: &peer {headers: {x-etcd-cluster-id: c}, json: [{name: master-1}, {name: master-2}, {name: master-3}]}
  - {request: "GET https://10.0.0.13:2380/members", reply: *peer}
  - {request: "POST https://10.0.0.12:2379/v3/maintenance/status", reply: {json: {isLearner: false}}}
  - {request: "GET https://10.0.0.12:2379/*", reply: {json: {health: "true"}}}
  - request: GET https://127.0.0.1:6443/apis/coordination.k8s.io/*
    reply: {json: {spec: {holderIdentity: master-1_77ab}}}
  # The three components.
  - {request: "GET https://127.0.0.1:*", reply: {json: {}}}
expect:
  services:
    etcd-master-2: [--name=master-2]
    kube-apiserver:
      - --advertise-address=10.0.0.12
      - --etcd-servers=https://10.0.0.12:2379,https://10.0.0.11:2379,https://10.0.0.13:2379
  steps:
    etcd: {outputs: {cluster-id: c}}
    addons: {outputs: {leader: false}}
