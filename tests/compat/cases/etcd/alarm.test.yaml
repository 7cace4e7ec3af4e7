# A member with an alarm is not healthy, and the time-out says where to look.
version: 1
plan:
  steps:
    etcd: {uses: etcd, timeout: 3s, with: {data-dir: /var/lib/etcd, quota: 9GiB}}
programs:
  - {command: [etcd, --version], reply: {stdout: "etcd Version: 3.5.2"}}
files:
  # The start of a log, which names member a of cluster c.
  /var/lib/etcd/member/wal/0.wal: "\b\0\0\0\0\0\0\0\b\x01\x1a\x04\b\x0a\x10\x0c"
http:
  - request: GET http://127.0.0.1:2379/metrics
  - {request: "GET http://127.0.0.1:2379/health", reply: {status: 503, json: {health: "false"}}}
expect:
  status: failed
  steps: {etcd: {error: "an alarm such as NOSPACE, which `etcdctl alarm list` shows"}}
  log: [etcd 3.5.2 can corrupt its data, etcd advises at most 8GiB]
