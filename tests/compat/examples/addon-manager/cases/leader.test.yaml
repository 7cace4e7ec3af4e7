# The master whose controller manager holds the Lease creates what is labelled, and ignores the rest.
version: 1
plan: ../plan.yaml
env: {KUBECONFIG: /etc/kubeconfig, HOSTNAME: master-1}
files:
  /etc/kubeconfig: |
    current-context: lab
    contexts: [{name: lab, context: {cluster: lab}}]
    clusters: [{name: lab, cluster: {server: "https://api.example"}}]
  /etc/kubernetes/addons/dns.yaml: |
    apiVersion: v1
    kind: ConfigMap
    metadata: {name: dns, labels: {addonmanager.kubernetes.io/mode: EnsureExists}}
    ---
    apiVersion: v1
    kind: ConfigMap
    metadata: {name: unlabelled}
http:
  - request: GET https://api.example/api/v1/namespaces/kube-system/serviceaccounts/default
    first: [{fault: refuse, until: 10s}, {status: 404, until: 15s}]
    reply: {json: {}}
  - request: GET https://api.example/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager
    reply: {json: {spec: {holderIdentity: master-1_77ab}}}
  - request: GET https://api.example/api/v1
    reply: {json: {resources: [{name: configmaps, kind: ConfigMap, namespaced: true}]}}
  - request: GET https://api.example/api/v1/namespaces/kube-system/configmaps/bootwright-addons
    reply: {status: 404}
  - request: GET https://api.example/api/v1/namespaces/kube-system/configmaps/dns
    first: [{status: 404}]
    reply: {json: {metadata: {uid: u-dns}}}
  - request: POST https://api.example/api/v1/namespaces/kube-system/configmaps
    body-contains: '"name":"dns"'
    reply: {status: 201}
expect:
  steps: {addons: {outputs: {leader: true, created: 1, ignored: 1}}}
  takes-at-least: 15s
