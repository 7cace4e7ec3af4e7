# A directory that is missing is not an empty one: the pass stops before it reads the inventory.
version: 1
plan:
  steps:
    addons: {uses: addons, with: {path: /etc/addons, in-cluster: {host: api.example, port: 6443, directory: /run/pod}}}
files:
  /run/pod/token: the-pods-token
  /run/pod/ca.crt: ""
http:
  - request: GET https://api.example:6443/api/v1/namespaces/kube-system/serviceaccounts/default
    reply: {json: {}}
expect:
  status: failed
  steps: {addons: {error: nothing was applied or pruned}}
