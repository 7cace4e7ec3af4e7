#!/bin/bash
# What the kubemark master's start-up script and then the addon manager do, with today's flags and with
# their own waits. As for those scripts, the keys and the kubeconfig are there beforehand.
set -u
pki=k8s/pki
export KUBECONFIG=k8s/super-admin.conf

bin/etcd --data-dir=data-events --listen-peer-urls=http://127.0.0.1:2381 \
  --{listen,advertise}-client-urls=http://127.0.0.1:4002 --quota-backend-bytes=4294967296 >etcd-events.log 2>&1 &
bin/etcd --data-dir=data --quota-backend-bytes=4294967296 >etcd.log 2>&1 &

tar xzf "$1"
servers=kubernetes/server/bin
$servers/kube-scheduler --kubeconfig=$KUBECONFIG >scheduler.log 2>&1 &
$servers/kube-apiserver --etcd-servers=http://127.0.0.1:2379 --etcd-servers-overrides=/events#http://127.0.0.1:4002 \
  --tls-cert-file=$pki/apiserver.crt --tls-private-key-file=$pki/apiserver.key --client-ca-file=$pki/ca.crt \
  --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=$pki/sa.pub \
  --service-account-signing-key-file=$pki/sa.key --authorization-mode=Node,RBAC \
  --advertise-address=127.0.0.1 --endpoint-reconciler-type=none >apiserver.log 2>&1 &
until [ "$(curl -sk https://127.0.0.1:6443/healthz)" = ok ]; do sleep 1; done
$servers/kube-controller-manager --kubeconfig=$KUBECONFIG --service-account-private-key-file=$pki/sa.key \
  --root-ca-file=$pki/ca.crt >controller-manager.log 2>&1 &

until bin/kubectl get --namespace=kube-system serviceaccount default >/dev/null 2>&1; do sleep .5; done
mode=addonmanager.kubernetes.io/mode
bin/kubectl create --recursive -f addons -l $mode=EnsureExists
bin/kubectl apply --prune --recursive -f addons -l kubernetes.io/cluster-service=true,$mode!=EnsureExists
bin/kubectl apply --prune --recursive -f addons -l kubernetes.io/cluster-service!=true,$mode=Reconcile
