# The API server starts once etcd answers. The other two are asked only once it is ready.
version: 1
plan:
  steps:
    pki: {uses: pki}
    control-plane:
      uses: control-plane
      with:
        pki: ${{ steps.pki.dir }}
        apiserver: {flags: {advertise-address: 10.0.0.1}}
installed: [/usr/local/bin/kube-apiserver, /usr/local/bin/kube-controller-manager, /usr/local/bin/kube-scheduler]
programs:
  - command: [/usr/local/bin/kube-apiserver, --version, "**"]
http:
  - request: GET https://127.0.0.1:2379/version
    first: [{fault: refuse, until: 2s}]
  - request: GET https://127.0.0.1:6443/readyz
    first: [{status: 500, body: "[-]informer-sync failed", until: 5s}]
  - request: GET https://127.0.0.1:6443/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/kubeadm:cluster-admins
    first: [{status: 404}]
  - request: POST https://127.0.0.1:6443/apis/rbac.authorization.k8s.io/v1/clusterrolebindings
    reply: {status: 201}
  - request: GET https://127.0.0.1:10257/healthz
  - request: GET https://127.0.0.1:10259/readyz
expect:
  services:
    kube-apiserver: [--advertise-address=10.0.0.1, "--authorization-mode=Node,RBAC"]
    kube-controller-manager: [--bind-address=127.0.0.1]
    kube-scheduler: [--bind-address=127.0.0.1]
  steps:
    control-plane: {outputs: {url: "https://127.0.0.1:6443", kubeconfig: /etc/kubernetes/admin.conf}}
  log: [bound kubeadm:cluster-admins to cluster-admin]
  takes-at-least: 5s
