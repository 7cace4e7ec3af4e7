# What every machine does.
version: 1

vars:
  mount: /mnt/data

steps:
  system:
    uses: system
    with:
      hostname: ${{ steps.cloud.hostname }}
      machine-id: true

  admin:
    uses: users
    with:
      users:
        - name: admin
          shell: /bin/bash
          ssh-keys: ${{ steps.cloud.ssh-keys }}

  disk:
    uses: disk
    with:
      device: ${{ steps.cloud.disks.data }}
      mount: ${{ vars.mount }}
