#!/bin/bash
# The first process of a lab's namespaces. Arguments: a directory to share, then others to show read-only.
set -eu
read -r outer_pid _ </proc/self/stat

stage=$1/.stage
root=$stage/root
mkdir "$stage"
mount -t tmpfs stage "$stage"
mkdir "$stage"/{upper,work,root}
mount -t overlay overlay -o "lowerdir=/,upperdir=$stage/upper,workdir=$stage/work" "$root"
mount -t proc proc "$root/proc"
mount -t sysfs -o ro sysfs "$root/sys"
mount -t tmpfs -o mode=755 run "$root/run"
mount -t tmpfs -o mode=1777 tmp "$root/tmp"

# A /dev of its own, so that no disk of this machine is in reach.
mount -t tmpfs -o mode=755 dev "$root/dev"
cp -a /dev/{null,zero,full,random,urandom,tty,fd,stdin,stdout,stderr} "$root/dev/"
mkdir -m 1777 "$root/dev/shm"
: >"$root/etc/fstab"

for directory in "${@:2}"; do
  mkdir -p "$root$directory"
  mount --bind -o ro "$directory" "$root$directory"
done
mkdir -p "$root$1"
mount --bind "$1" "$root$1"

cd "$root"
pivot_root . .
umount --lazy --no-canonicalize .
cd /
rmdir "$stage"
ip link set lo up

echo "$outer_pid"
# Until the test closes the pipe. Meanwhile bash reaps the orphans.
cat >/dev/null
exit
