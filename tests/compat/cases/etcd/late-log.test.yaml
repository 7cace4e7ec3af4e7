# A run was killed just after it had started its member, whose log appears only once the next run has looked.
# That run must go on with the log: to take the member for dead and replace it would strand the data.
version: 1
plan:
  steps:
    etcd: {uses: etcd, with: {data-dir: /var/lib/etcd, join: ["http://127.0.0.2:2379"]}}
programs:
  - {command: [etcd, --version], reply: {stdout: "etcd Version: 3.5.21"}}
services:
  etcd:
    writes:
      # The start of a log, which names member a of cluster c.
      /var/lib/etcd/member/wal/0.wal: "\b\0\0\0\0\0\0\0\b\x01\x1a\x04\b\x0a\x10\x0c"
http:
  - {request: "GET http://127.0.0.1:2380/members", reply: {fault: refuse}}
  - {request: "POST http://127.0.0.1:2379/v3/maintenance/status", reply: {json: {}}}
  - {request: "GET http://127.0.0.1:2379/*", reply: {json: {health: "true"}}}
expect:
  services: {etcd: [--name=etcd, --initial-cluster-state=existing]}
  steps: {etcd: {outputs: {member-id: a}}}
