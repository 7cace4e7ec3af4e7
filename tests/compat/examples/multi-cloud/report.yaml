# Tells a webhook how the boot went.
version: 1

vars:
  webhook: null

steps:
  # `after` waits for a step however it ends, so this reports a failed boot too.
  report:
    uses: webhook
    if: ${{ vars.webhook != null }}
    after: [system, admin, disk, etcd-user, server, pki, etcd, control-plane, forwarding, kubelet-flags]
    with:
      url: ${{ vars.webhook }}
      json:
        cloud: ${{ steps.cloud.name }}
        instance: ${{ steps.cloud.instance-id }}
        steps:
          system: {status: "${{ steps.system.status }}", error: "${{ steps.system.error }}"}
          admin: {status: "${{ steps.admin.status }}", error: "${{ steps.admin.error }}"}
          disk: {status: "${{ steps.disk.status }}", error: "${{ steps.disk.error }}"}
          etcd-user: {status: "${{ steps.etcd-user.status }}", error: "${{ steps.etcd-user.error }}"}
          server: {status: "${{ steps.server.status }}", error: "${{ steps.server.error }}"}
          pki: {status: "${{ steps.pki.status }}", error: "${{ steps.pki.error }}"}
          etcd: {status: "${{ steps.etcd.status }}", error: "${{ steps.etcd.error }}"}
          control-plane: {status: "${{ steps.control-plane.status }}", error: "${{ steps.control-plane.error }}"}
          forwarding: {status: "${{ steps.forwarding.status }}", error: "${{ steps.forwarding.error }}"}
          kubelet-flags: {status: "${{ steps.kubelet-flags.status }}", error: "${{ steps.kubelet-flags.error }}"}

  # `report` needs the instance id, so a failure of `cloud` blocks it.
  report-no-cloud:
    uses: webhook
    if: ${{ vars.webhook != null && steps.cloud.status == 'failed' }}
    after: [cloud]
    with:
      url: ${{ vars.webhook }}
      json:
        hostname: ${{ machine.hostname }}
        steps:
          cloud: {status: failed, error: "${{ steps.cloud.error }}"}
