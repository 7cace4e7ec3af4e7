version: 1
instance: instance-1
steps:
  init:
    uses: exec
    when: once
    with: {command: [sh, -c, "echo init >>/srv/runs; echo cluster-1"]}
  register:
    uses: exec
    when: per-instance
    needs: [init]
    with: {command: [sh, -c, "echo register >>/srv/runs"]}
  report:
    uses: files
    with: {files: [{path: /srv/cluster, content: "${{ steps.init.stdout }}"}]}
  tune:
    uses: system
    with: {sysctl: {net.ipv4.ip_forward: 1}}
  access:
    uses: users
    with:
      users:
        - name: root
          ssh-keys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIMX3HgPsD1ODRQa44HLJTRsNB2zYGxxhhY6ZNXLWwoTC operator@example]
