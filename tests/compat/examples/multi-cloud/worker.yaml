# What every other machine does. ../kubeadm-worker shows the rest of a node: its packages, and the join.
version: 1

steps:
  forwarding:
    uses: system
    if: &worker ${{ (steps.cloud.tags.role ?? '') != 'master' }}
    with:
      sysctl: {net.ipv4.ip_forward: 1}

  kubelet-flags:
    uses: files
    if: *worker
    with:
      files:
        - path: /etc/default/kubelet
          content: |
            KUBELET_EXTRA_ARGS="--root-dir=${{ steps.disk.mount }}/kubelet --node-labels=topology.kubernetes.io/zone=${{ steps.cloud.zone ?? '' }}"
