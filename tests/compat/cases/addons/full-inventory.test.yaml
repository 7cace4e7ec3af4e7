# An inventory that the server will not store holds up no addon. It fails the step, since nothing would prune them.
version: 1
plan:
  steps:
    addons: {uses: addons, with: {path: /etc/addons, in-cluster: {host: api.example, port: 6443, directory: /run/pod}}}
files:
  /run/pod/token: the-pods-token
  /run/pod/ca.crt: ""
  /etc/addons/new.yaml: |
    apiVersion: v1
    kind: Service
    metadata: {name: new, labels: {addonmanager.kubernetes.io/mode: Reconcile}}
http:
  - request: GET https://api.example:6443/api/v1/namespaces/kube-system/serviceaccounts/default
    reply: {json: {}}
  - request: GET https://api.example:6443/api/v1
    reply: {json: {resources: [{name: services, kind: Service, namespaced: true}]}}
  - request: GET https://api.example:6443/api/v1/namespaces/kube-system/configmaps/bootwright-addons
    reply: {status: 404}
  - request: POST https://api.example:6443/api/v1/namespaces/kube-system/configmaps
    reply: {status: 422, json: {message: "Too long: may not be more than 1048576 bytes"}}
  # As if restored from a backup: it has our fields, and so is listed only after its apply.
  - request: GET https://api.example:6443/api/v1/namespaces/kube-system/services/new
    reply: {json: &new {metadata: {uid: u, managedFields: [{manager: bootwright, operation: Apply}]}}}
  - request: PATCH https://api.example:6443/api/v1/namespaces/kube-system/services/new
    reply: {json: *new}
expect:
  status: failed
  steps: {addons: {error: "cannot write the inventory, ConfigMap kube-system/bootwright-addons: Too long"}}
  requests:
    - PATCH https://api.example:6443/api/v1/namespaces/kube-system/services/new
    - POST https://api.example:6443/api/v1/namespaces/kube-system/configmaps
