# etcd is not started on the data of another cluster, and the data stays.
version: 1
plan:
  steps:
    etcd: {uses: etcd, with: {data-dir: /var/lib/etcd, cluster-id: beef}}
programs:
  - {command: [etcd, --version], reply: {stdout: "etcd Version: 3.5.21"}}
files:
  # The start of a log, which names member a of cluster c.
  /var/lib/etcd/member/wal/0.wal: &log "\b\0\0\0\0\0\0\0\b\x01\x1a\x04\b\x0a\x10\x0c"
expect:
  status: failed
  steps: {etcd: {error: "it holds the data of another cluster, c, where this member belongs to beef"}}
  files: {/var/lib/etcd/member/wal/0.wal: *log}
  services: {}
