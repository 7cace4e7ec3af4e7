# Makes a Debian or Ubuntu machine a node of a kubeadm cluster. README.md lists the vars.
version: 1

vars:
  api-server: control-plane.example:6443
  ca-hash: sha256:0000000000000000000000000000000000000000000000000000000000000000
  version: 1.34
  repository: https://pkgs.k8s.io/core:/stable:/v${{ vars.version }}/deb/

secrets:
  token: {file: /etc/kubernetes/join-token}

steps:
  system:
    uses: system
    with:
      machine-id: true
      swap: off
      modules: [overlay, br_netfilter]
      sysctl:
        net.ipv4.ip_forward: 1
        net.bridge.bridge-nf-call-iptables: 1
        net.bridge.bridge-nf-call-ip6tables: 1

  packages:
    uses: packages
    with:
      repositories:
        - name: kubernetes
          url: ${{ vars.repository }}
          key-url: ${{ vars.repository }}Release.key
      install:
        - containerd
        - kubelet=${{ vars.version }}.*
        - kubeadm=${{ vars.version }}.*
      hold: [kubelet, kubeadm]

  containerd-config:
    uses: files
    needs: [packages]
    with:
      files:
        - path: /etc/containerd/config.toml
          content: |
            version = 2

            [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
            runtime_type = "io.containerd.runc.v2"

            [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
            SystemdCgroup = true

  containerd:
    uses: service
    needs: [containerd-config, system]
    with:
      unit: containerd
      restart-on: [/etc/containerd/config.toml]
      ready: {command: [ctr, version]}

  # A file keeps the token off the command line, which every user can read.
  join-config:
    uses: files
    with:
      files:
        - path: /etc/kubernetes/join.yaml
          mode: 0600
          content: |
            apiVersion: kubeadm.k8s.io/v1beta4
            kind: JoinConfiguration
            discovery:
              bootstrapToken:
                apiServerEndpoint: "${{ vars.api-server }}"
                token: "${{ secrets.token }}"
                caCertHashes: ["${{ vars.ca-hash }}"]

  join:
    uses: exec
    needs: [containerd, join-config]
    with:
      command: [kubeadm, join, --config, /etc/kubernetes/join.yaml]
      creates: /etc/kubernetes/kubelet.conf

  # Until the join, the kubelet has no configuration and exits.
  kubelet:
    uses: service
    needs: [join]
    with:
      unit: kubelet
