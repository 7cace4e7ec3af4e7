# A new system account, and an account that exists, which gains a group and a key and keeps its old key.
version: 1
plan:
  steps:
    accounts:
      uses: users
      with:
        users:
          - {name: etcd, system: true}
          - {name: admin, groups: [wheel], ssh-keys: [ssh-ed25519 NEW admin@laptop]}
users: [admin]
files:
  /home/admin/.ssh/authorized_keys: {content: "ssh-ed25519 OLD admin@desk\n", owner: admin}
expect:
  commands:
    - [useradd, --system, --no-create-home, --shell, /sbin/nologin, --user-group, etcd]
    - [groupadd, wheel]
    - [usermod, --append, --groups, wheel, admin]
  files:
    /home/admin/.ssh/authorized_keys:
      content: |
        ssh-ed25519 OLD admin@desk
        ssh-ed25519 NEW admin@laptop
      mode: 0600
      owner: admin
