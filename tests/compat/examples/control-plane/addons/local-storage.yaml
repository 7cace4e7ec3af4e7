# EnsureExists: created when it is absent, and from then on yours to edit.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local
  labels:
    addonmanager.kubernetes.io/mode: EnsureExists
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: WaitForFirstConsumer
