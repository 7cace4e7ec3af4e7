# The server does not serve a version that its discovery lists. That 404 is no proof that the object is gone,
# so it stays in the inventory, to be pruned later.
version: 1
plan:
  steps:
    addons: {uses: addons, with: {path: /etc/addons, in-cluster: {host: api.example, port: 6443, directory: /run/pod}}}
files:
  /run/pod/token: the-pods-token
  /run/pod/ca.crt: ""
  /etc/addons/none.yaml: "# All gone."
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
  - request: GET https://api.example:6443/api/v1/namespaces/kube-system/services/old
    first: [{status: 404, body: 404 page not found}]
    reply: {status: 404, json: {message: the server could not find the requested resource}}
expect:
  steps: {addons: {outputs: {kept: 1}}}
  log: ["old is not in the files, and is kept: the server could not find the requested resource"]
