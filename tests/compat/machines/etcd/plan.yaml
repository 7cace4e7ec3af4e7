version: 1
steps:
  etcd:
    uses: etcd
    with: {binary: /usr/local/bin/etcd, name: node-a}
