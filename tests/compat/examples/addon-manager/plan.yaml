# kube-addon-manager, with the same environment variables. docs/from-addon-manager.md lists the differences.
#
#   bootwright run --watch examples/addon-manager/plan.yaml
version: 1

vars:
  namespace-file: /opt/namespace.yaml
  admission-controls: /etc/kubernetes/admission-controls
  service-account: /var/run/secrets/kubernetes.io/serviceaccount
  home-kubeconfig: ${{ env.HOME ?? '/root' }}/.kube/config
  # As in the script, a variable that is empty counts as unset.
  path: "${{ (env.ADDON_PATH ?? '') != '' ? env.ADDON_PATH : '/etc/kubernetes/addons' }}"
  seconds: "${{ (env.TEST_ADDON_CHECK_INTERVAL_SEC ?? '') != '' ? env.TEST_ADDON_CHECK_INTERVAL_SEC : 60 }}"
  kubeconfig: "${{ (env.KUBECONFIG ?? '') != '' ? env.KUBECONFIG : vars.home-kubeconfig }}"

steps:
  addons:
    uses: addons
    with:
      path: ${{ vars.path }}
      namespace-file: ${{ vars.namespace-file }}
      admission-controls: ${{ vars.admission-controls }}
      kubeconfig: ${{ vars.kubeconfig }}
      kubectl-options: ${{ env.KUBECTL_OPTS ?? null }}
      in-cluster:
        host: ${{ env.KUBERNETES_SERVICE_HOST ?? null }}
        port: ${{ env.KUBERNETES_SERVICE_PORT ?? null }}
        directory: ${{ vars.service-account }}
      leader-election: "${{ (env.ADDON_MANAGER_LEADER_ELECTION ?? '') != '' ? env.ADDON_MANAGER_LEADER_ELECTION : true }}"
      identity: ${{ env.HOSTNAME ?? machine.hostname }}
      prune-only: ${{ env.KUBECTL_PRUNE_WHITELIST_OVERRIDE ?? null }}
      prune-also: ${{ env.KUBECTL_EXTRA_PRUNE_WHITELIST ?? null }}
    every: ${{ vars.seconds }}s
    watch: ["${{ vars.path }}"]
