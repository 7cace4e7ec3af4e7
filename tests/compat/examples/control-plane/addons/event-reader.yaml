# Reconcile: an edit in the cluster is undone, and removing this file deletes the objects.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: event-reader
  labels:
    addonmanager.kubernetes.io/mode: Reconcile
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: event-reader
  labels:
    addonmanager.kubernetes.io/mode: Reconcile
rules:
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: event-reader
  labels:
    addonmanager.kubernetes.io/mode: Reconcile
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: event-reader
subjects:
  - kind: ServiceAccount
    name: event-reader
    namespace: kube-system
