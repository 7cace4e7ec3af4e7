# A lone member starts, and the step ends once it is healthy.
version: 1
plan:
  steps:
    etcd: {uses: etcd, with: {data-dir: /var/lib/etcd, quota: 4GiB}}
programs:
  - {command: [etcd, --version], reply: {stdout: "etcd Version: 3.5.21"}}
services:
  etcd:
    writes:
      # The start of a log, which names member a of cluster c.
      /var/lib/etcd/member/wal/0.wal: "\b\0\0\0\0\0\0\0\b\x01\x1a\x04\b\x0a\x10\x0c"
http:
  - request: GET http://127.0.0.1:2379/metrics
    first: [{fault: refuse, until: 1s}]
    reply: {body: 'etcd_server_id{server_id="a"} 1'}
  - request: GET http://127.0.0.1:2379/health
    first: [{json: {health: "false"}, until: 3s}]
    reply: {json: {health: "true"}}
expect:
  services: {etcd: [--data-dir=/var/lib/etcd, --quota-backend-bytes=4294967296]}
  steps:
    etcd:
      outputs: {url: "http://127.0.0.1:2379", version: 3.5.21, member-id: a, cluster-id: c}
  takes-at-least: 3s
