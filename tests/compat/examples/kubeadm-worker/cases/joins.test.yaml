# A Debian machine gets its kernel settings and packages, joins, and starts the kubelet.
version: 1
plan: ../plan.yaml
vars: {repository: "https://packages.example/deb/"}
files:
  /etc/kubernetes/join-token: {content: abcdef.0123456789abcdef, mode: 0600}
http:
  - request: GET https://packages.example/deb/Release.key
    reply: {body: "-----BEGIN PGP PUBLIC KEY BLOCK-----"}
programs:
  # Whether a package is held.
  - command: [dpkg-query, --show, "*", "*"]
    first: [{stdout: install, times: 2}]
    reply: {stdout: hold}
  # What is installed.
  - command: [dpkg-query, --show, "*"]
    first: [{stdout: ""}]
    reply:
      stdout: "installed\tcontainerd\tamd64\t1.7.24\t\n\
        installed\tkubelet\tamd64\t1.34.3-1.1\t\n\
        installed\tkubeadm\tamd64\t1.34.3-1.1\t\n"
  - command: [apt-get, "**"]
  - command: [apt-mark, "**"]
  - command: [ctr, version]
    first: [{status: 1, until: 2s}]
  - command: [kubeadm, join, "**"]
    reply: {writes: {/etc/kubernetes/kubelet.conf: joined}}
expect:
  commands:
    - [apt-get, install, "**"]
    - [apt-mark, "*", hold, kubelet]
    - [ctr, version]
    - [kubeadm, join, --config, /etc/kubernetes/join.yaml]
  files:
    /etc/apt/sources.list.d/bootwright-kubernetes.sources: {contains: "URIs: https://packages.example/deb/"}
    /etc/containerd/config.toml: {contains: SystemdCgroup = true}
    /etc/kubernetes/join.yaml: {contains: abcdef.0123456789abcdef, mode: 0600}
  services: {containerd: [], kubelet: []}
