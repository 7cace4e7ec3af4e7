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
          # The keys that the cloud assigns to `admin`, else its default user's. Never those of another user.
          ssh-keys: ${{ steps.cloud.ssh-keys-by-user.admin ?? steps.cloud.default-user-ssh-keys }}

  disk:
    uses: disk
    with:
      device: ${{ steps.cloud.disks.data }}
      mount: ${{ vars.mount }}
