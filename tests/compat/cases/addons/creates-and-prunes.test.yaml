# `new` is in the files and is created. `old` is only in the inventory, and is pruned by its UID.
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
    reply:
      json:
        metadata: {resourceVersion: "1"}
        data:
          inventory.json: |
            {"version": 1, "sets": [{
              "owner": {"step": "addons", "path": "/etc/addons", "namespace": "kube-system"},
              "files": {"/etc/addons/old.yaml": [["v1", "Service", "kube-system", "old", null]]}}]}
  - request: PUT https://api.example:6443/api/v1/namespaces/kube-system/configmaps/bootwright-addons
    reply: {json: {metadata: {resourceVersion: "1"}}}
  - request: GET https://api.example:6443/api/v1/namespaces/kube-system/services/new
    first: [{status: 404}]
    reply: {json: &new {metadata: {uid: u-new, resourceVersion: "2"}}}
  - request: PATCH https://api.example:6443/api/v1/namespaces/kube-system/services/new
    headers: {authorization: Bearer the-pods-token}
    first: [{status: 201, json: *new}]
    reply: {json: *new}
  - request: GET https://api.example:6443/api/v1/namespaces/kube-system/services/old
    first: [{json: {metadata: {uid: u-old, managedFields: [{manager: bootwright, operation: Apply}]}}}]
    reply: {status: 404}
  - request: DELETE https://api.example:6443/api/v1/namespaces/kube-system/services/old
    body-contains: '"uid":"u-old"'
expect:
  steps: {addons: {outputs: {created: 1, pruned: 1}}}
  # An object is on record before it is applied, and nothing is pruned before all is applied.
  requests:
    - PUT https://api.example:6443/api/v1/namespaces/kube-system/configmaps/bootwright-addons
    - PATCH https://api.example:6443/api/v1/namespaces/kube-system/services/new
    - DELETE https://api.example:6443/api/v1/namespaces/kube-system/services/old
