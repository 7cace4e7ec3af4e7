#!/bin/bash
# Boots /image from inside a lab's namespaces, on the lab's network.
# Arguments: the name of a cgroup to make, then options for systemd-nspawn.
set -eu

if [[ $1 != --inside ]]; then
  mount -t cgroup2 cgroup /sys/fs/cgroup
  mkdir -p "/sys/fs/cgroup/$1"
  echo 0 >"/sys/fs/cgroup/$1/cgroup.procs"
  umount /sys/fs/cgroup
  exec unshare --cgroup --pid --fork --mount-proc bash "$0" --inside "${@:2}"
fi

mount -t cgroup2 cgroup /sys/fs/cgroup
SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 exec systemd-nspawn --boot --quiet --directory=/image --machine=lab \
  --capability=CAP_NET_ADMIN --system-call-filter="landlock_create_ruleset landlock_add_rule landlock_restrict_self" \
  --register=no --keep-unit --console=read-only --link-journal=no --resolv-conf=off --timezone=off "${@:2}"
