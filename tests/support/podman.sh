# shellcheck shell=bash
# Sets up podman in an isolated lab, and imports bin/etcd with its libraries as $image.

# Control groups belong to the machine, so containers get none: runc allows that in its rootless mode.
mount -t cgroup2 cgroup /sys/fs/cgroup
mount -o remount,bind,ro /sys/fs/cgroup
cat >/usr/local/bin/runc-without-cgroups <<'END'
#!/bin/sh
for argument; do
  [ -f "$argument/config.json" ] && sed -i 's/"cgroupsPath":"[^"]*",//' "$argument/config.json"
done
PATH=/usr/sbin:/usr/bin exec runc --rootless=true "$@"
END
chmod +x /usr/local/bin/runc-without-cgroups

mkdir -p /etc/containers
cat >/etc/containers/containers.conf <<'END'
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
[engine.runtimes]
runc = ["/usr/local/bin/runc-without-cgroups"]
[containers]
pids_limit = 0
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
END
cat >/etc/containers/storage.conf <<'END'
[storage]
driver = "vfs"
runroot = "/run/containers"
graphroot = "/dev/shm/containers"
END

install -D bin/etcd image/usr/local/bin/etcd
ldd bin/etcd | grep -o '/[^ ]*' | while read -r library; do install -D "$library" "image$library"; done
tar -c -C image . | podman import - "${image:?}"
