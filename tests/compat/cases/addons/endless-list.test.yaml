# A list that never ends is given up, and the objects are read one by one.
version: 1
plan:
  steps:
    addons:
      uses: addons
      with:
        path: /etc/addons
        default-mode: EnsureExists
        in-cluster: {host: api.example, port: 6443, directory: /run/pod}
files:
  /run/pod/token: the-pods-token
  /run/pod/ca.crt: ""
  /etc/addons/all.yaml: |
    apiVersion: v1
    kind: ServiceList
    items: [{metadata: {name: a}}, {metadata: {name: b}}, {metadata: {name: c}}]
http:
  - request: GET https://api.example:6443/api/v1/namespaces/kube-system/serviceaccounts/default
    reply: {json: {}}
  - request: GET https://api.example:6443/api/v1
    reply: {json: {resources: [{name: services, kind: Service, namespaced: true}]}}
  - request: GET https://api.example:6443/api/v1/namespaces/kube-system/configmaps/bootwright-addons
    reply: {status: 404}
  - request: GET https://api.example:6443/api/v1/namespaces/kube-system/services
    reply: {json: {metadata: {continue: "a+b/c=&d"}, items: []}}
  - request: GET https://api.example:6443/api/v1/namespaces/kube-system/services/*
    reply: {json: {metadata: {uid: u}}}
expect:
  steps: {addons: {outputs: {unchanged: 3}}}
  requests:
    - GET https://api.example:6443/api/v1/namespaces/kube-system/services?limit=500&continue=a%2Bb%2Fc%3D%26d
    - GET https://api.example:6443/api/v1/namespaces/kube-system/services/c
