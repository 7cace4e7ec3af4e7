# A run was killed after its member had started as a learner. The next has it promoted, once it has caught up.
version: 1
plan:
  steps:
    etcd: {uses: etcd, with: {data-dir: /var/lib/etcd, join: ["http://127.0.0.2:2379"]}}
programs:
  - {command: [etcd, --version], reply: {stdout: "etcd Version: 3.5.21"}}
files:
  # The start of a log, which names member a of cluster c.
  /var/lib/etcd/member/wal/0.wal: "\b\0\0\0\0\0\0\0\b\x01\x1a\x04\b\x0a\x10\x0c"
http:
  - request: POST http://127.0.0.1:2379/v3/maintenance/status
    first: [{json: {isLearner: true}, times: 2}]
    reply: {json: {}}
  - request: POST http://127.0.0.2:2379/v3/cluster/member/list
    reply: {json: {header: {cluster_id: "12"}, members: [{ID: "10", isLearner: true}, {ID: "11"}]}}
  - request: POST http://127.0.0.2:2379/v3/cluster/member/promote
    body-contains: '"ID":"10"'
    first:
      - status: 412
        json: {message: "etcdserver: can only promote a learner member which is in sync with leader"}
  - {request: "GET http://127.0.0.*", reply: {json: {health: "true"}}}
expect:
  services: {etcd: [--initial-cluster-state=existing]}
  log: [promoted etcd to a voter]
