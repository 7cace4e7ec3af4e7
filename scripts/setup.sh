# shellcheck shell=bash
# Installers for ./dev and .ci/run. Each need_* function does nothing when its subject is there.

TOOLS=$(realpath -m .tools)
WASM_TARGET=wasm32-unknown-unknown
KUBERNETES_VERSION=1.34.3
ETCD_SERIES=3.5
# Where Debian's package of that series is, and the upstream release for a machine that cannot reach it.
ETCD_DEBIAN_SUITE=trixie
ETCD_RELEASE=v3.5.33
CHECK_JSONSCHEMA_VERSION=0.40.0
KUBERNETES_SERVERS=(kube-apiserver kube-controller-manager kube-scheduler)

say() { printf 'dev: %s\n' "$*" >&2; }
die() {
  say "$*"
  exit 1
}
have() { PATH=$PATH:/usr/sbin:/sbin command -v "$1" >/dev/null; }

# Sets $scratch to an empty directory on the file system of $TOOLS, so that moves from it are atomic.
new_scratch() {
  scratch=$TOOLS/scratch
  rm -rf "$scratch"
  mkdir -p "$scratch" "$TOOLS/bin"
}

# conda_unpack PREFIX SPEC...
conda_unpack() {
  have micromamba &&
    micromamba create --yes --quiet --no-deps --root-prefix "$scratch/mamba" \
      --override-channels --channel conda-forge --prefix "$@" >&2
}

need_target() {
  have cargo || die "Rust is missing: install it from https://rustup.rs"
  compgen -G "$(rustc --print target-libdir --target "$1")/libstd-*.rlib" >/dev/null && return
  say "installing Rust's $1 target"
  rustup target add "$1" || die "rustup could not add it: install the standard library for $1 as you did Rust"
}

need_wasm_target() { need_target $WASM_TARGET; }

# need_cross_compiler amd64|arm64: sets $cross_target, and tells cargo of its linker.
need_cross_compiler() {
  local cpu=x86_64 variable
  [[ $1 == arm64 ]] && cpu=aarch64
  cross_target=$cpu-unknown-linux-gnu
  need_packages "$cpu-linux-gnu-gcc=gcc-${cpu/_/-}-linux-gnu" "/usr/$cpu-linux-gnu/lib/libc.a=libc6-dev-$1-cross"
  have $cpu-linux-gnu-gcc || die "a build for $1 needs $cpu-linux-gnu-gcc"
  need_target $cross_target
  variable=${cross_target^^}
  export "CARGO_TARGET_${variable//-/_}_LINKER=$cpu-linux-gnu-gcc"
}

go_arch() {
  case $(uname -m) in
    x86_64) echo amd64 ;;
    aarch64) echo arm64 ;;
    *) die "$(uname -m) is neither amd64 nor arm64" ;;
  esac
}

fetch() { curl --fail --silent --show-error --location --retry 3 --output "$2" "$1"; }

# all_in DIRECTORY NAME...
all_in() {
  local directory=$1 name
  for name in "${@:2}"; do [[ -x $directory/$name ]] || return; done
}

# Copies, because `try` shows only $TOOLS and a link could lead out of it.
keep_tools() {
  local directory=$1 name
  mkdir "$scratch/kept"
  for name in "${@:2}"; do install -m 755 "$directory/$name" "$scratch/kept/"; done
  mv "$scratch"/kept/* "$TOOLS/bin/"
  rm -rf "$scratch"
}

directory_on_path() { dirname "$(command -v "$1" || echo /nonexistent/program)"; }

need_kubernetes() {
  local names=("${KUBERNETES_SERVERS[@]}" kubectl) from name url
  all_in "$TOOLS/bin" "${names[@]}" && return
  new_scratch
  # One directory for all four: a kubectl from elsewhere may be a wrapper, or another release.
  from=$(directory_on_path kube-apiserver)
  if all_in "$from" "${names[@]}"; then
    say "copying Kubernetes from $from into .tools/bin"
  elif say "installing Kubernetes $KUBERNETES_VERSION into .tools/bin" &&
    conda_unpack "$scratch/k8s" "kubernetes-"{server,client}"=$KUBERNETES_VERSION"; then
    from=$scratch/k8s/bin
  else
    say "conda-forge is out of reach; using the upstream release"
    from=$scratch
    for name in "${names[@]}"; do
      url=https://dl.k8s.io/release/v$KUBERNETES_VERSION/bin/linux/$(go_arch)/$name
      fetch "$url" "$from/$name"
      fetch "$url.sha256" "$from/$name.sha256"
      sha256sum --check --quiet <<<"$(<"$from/$name.sha256")  $from/$name"
      chmod +x "$from/$name"
    done
  fi
  keep_tools "$from" "${names[@]}"
}

# debian_unpack [--suite SUITE] PACKAGE...: unpacks them under $scratch/debian, from this machine's sources or from
# Debian's SUITE. Private lists need no root, and no service is installed.
debian_unpack() {
  have apt-get || return
  local apt=(apt-get -qq -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch/cache"
    -o "APT::Sandbox::User=$(id -un)") package
  if [[ $1 == --suite ]]; then
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian $2 main" \
      >"$scratch/sources.list"
    apt+=(-o "Dir::Etc::SourceList=$scratch/sources.list" -o Dir::Etc::SourceParts=/dev/null
      -o Dir::State::Status=/dev/null -o APT::Default-Release=)
    shift 2
  fi
  mkdir -p "$scratch/lists/partial" "$scratch/cache"
  "${apt[@]}" update 2>/dev/null || true # one unreachable source must not hide the others
  (cd "$scratch" && "${apt[@]}" download "$@") || return
  for package in "$scratch"/*.deb; do dpkg -x "$package" "$scratch/debian" || return; done
}

# has_etcd DIRECTORY: whether it holds etcdctl, and an etcd of $ETCD_SERIES that runs on this machine.
has_etcd() {
  all_in "$1" etcd etcdctl && [[ $("$1/etcd" --version 2>/dev/null) == "etcd Version: $ETCD_SERIES."* ]]
}

need_etcd() {
  local names=(etcd etcdctl) from release url
  has_etcd "$TOOLS/bin" && return
  new_scratch
  from=$(directory_on_path etcd)
  if has_etcd "$from"; then
    say "copying etcd from $from into .tools/bin"
  elif say "installing etcd $ETCD_SERIES into .tools/bin" &&
    debian_unpack --suite $ETCD_DEBIAN_SUITE etcd-server etcd-client && has_etcd "$scratch/debian/usr/bin"; then
    from=$scratch/debian/usr/bin
  else
    say "Debian's package is out of reach; using the upstream release"
    release=etcd-$ETCD_RELEASE-linux-$(go_arch)
    url=https://github.com/etcd-io/etcd/releases/download/$ETCD_RELEASE
    fetch "$url/$release.tar.gz" "$scratch/$release.tar.gz"
    fetch "$url/SHA256SUMS" "$scratch/SHA256SUMS"
    (cd "$scratch" && sha256sum --check --quiet --ignore-missing SHA256SUMS)
    tar -xzf "$scratch/$release.tar.gz" -C "$scratch"
    from=$scratch/$release
  fi
  keep_tools "$from" "${names[@]}"
}

need_registry() {
  all_in "$TOOLS/bin" docker-registry && return
  say "installing docker-registry into .tools/bin"
  new_scratch
  if debian_unpack docker-registry; then
    keep_tools "$scratch/debian/usr/bin" docker-registry
  else
    say "Debian's package is out of reach; what needs it is skipped"
  fi
}

# componentize-py, ruff and mypy. The copy of the list marks a finished install.
need_python_tools() {
  local venv=$TOOLS/python list=examples/python-step/requirements.txt
  cmp -s $list "$venv/requirements.txt" && return
  python3 -c 'import ensurepip' 2>/dev/null || need_packages ensurepip=python3-venv
  say "installing Python's tools into .tools/python"
  if python3 -m venv --clear "$venv" && "$venv/bin/pip" install --quiet --disable-pip-version-check -r $list; then
    cp $list "$venv/"
  else
    say "they cannot be installed; what needs them is skipped"
  fi
}

need_schema_validator() {
  local venv=$TOOLS/check-jsonschema
  [[ -x $venv/bin/check-jsonschema ]] && return
  say "installing check-jsonschema into .tools/check-jsonschema"
  if ! { python3 -m venv --clear "$venv" &&
    "$venv/bin/pip" install --quiet --disable-pip-version-check check-jsonschema==$CHECK_JSONSCHEMA_VERSION; }; then
    say "it cannot be installed; what needs it is skipped"
  fi
}

# The example starts from a tarball in the layout of kubernetes-server-linux-ARCH.tar.gz.
need_server_tarball() {
  local tarball=$TOOLS/kubernetes-server.tar.gz
  [[ -s $tarball.sha256 ]] && return
  say "packing .tools/kubernetes-server.tar.gz"
  tar -c -C "$TOOLS/bin" --owner=0 --group=0 --transform 's,^,kubernetes/server/bin/,' "${KUBERNETES_SERVERS[@]}" |
    gzip -1 >"$tarball"
  sha256sum <"$tarball" | cut -d' ' -f1 >"$tarball.sha256"
}

need_cluster_binaries() {
  need_kubernetes
  need_etcd
  need_server_tarball
}

# need_packages PROGRAM-OR-PATH=DEBIAN-PACKAGE...: without root, what needs a missing one is skipped.
need_packages() {
  local pair missing=()
  for pair in "$@"; do [[ $pair == /* && -e ${pair%=*} ]] || have "${pair%=*}" || missing+=("${pair#*=}"); done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)) || ! have apt-get; then
    say "cannot install ${missing[*]} without root and apt; what needs them is skipped"
    return
  fi
  say "installing ${missing[*]}"
  apt-get update -qq || true # one unreachable source must not hide the others
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${missing[@]}" >/dev/null
}

need_test_packages() {
  need_packages setfacl=acl setfattr=attr matchpathcon=selinux-utils /etc/selinux/default=selinux-policy-default
  need_packages zip=zip bzip2=bzip2 setcap=libcap2-bin
  need_packages podman=podman runc=runc mkfs.ext4=e2fsprogs mkfs.xfs=xfsprogs sfdisk=fdisk \
    cryptsetup=cryptsetup-bin ip=iproute2 mmdebstrap=mmdebstrap systemd-nspawn=systemd-container \
    curl=curl openssl=openssl xz=xz-utils zstd=zstd script=bsdutils sysctl=procps \
    gpg=gpg gpg-agent=gpg-agent dnf=dnf /usr/share/doc/dnf-plugins-core=dnf-plugins-core rpmbuild=rpm \
    createrepo_c=createrepo-c mandoc=mandoc zsh=zsh fish=fish xmllint=libxml2-utils pgrep=procps
  need_packages strace=strace
  need_packages faketime=faketime
  need_packages sshd=openssh-server ssh=openssh-client
}

# A root for systemd-nspawn to boot, of this machine's own release so that our binary runs in it.
need_bootable_root() {
  local root=$TOOLS/bootable-root release
  [[ -d $root ]] || ((EUID != 0)) || ! have mmdebstrap && return
  say "building a bootable root in .tools/bootable-root"
  new_scratch
  release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  mmdebstrap --quiet --variant=apt --include=systemd,systemd-sysv,dbus,e2fsprogs,passwd,procps,curl,cloud-init \
    "$release" "$scratch/root"
  # cloud-init stays off unless a test turns it on, and then looks for no metadata service.
  echo 'datasource_list: [NoCloud]' >"$scratch/root/etc/cloud/cloud.cfg.d/99-nocloud-only.cfg"
  touch "$scratch/root/etc/cloud/cloud-init.disabled"
  mv "$scratch/root" "$root"
  rm -rf "$scratch"
}

need_ignition() {
  [[ -x $TOOLS/bin/ignition-apply ]] && return
  say "installing Ignition into .tools/bin"
  new_scratch
  if debian_unpack ignition; then
    # It applies a config to a directory only under this name.
    mv "$scratch"/debian/usr/lib/dracut/modules.d/*/ignition "$scratch/ignition-apply"
    keep_tools "$scratch" ignition-apply
  else
    say "Debian's package is out of reach; what needs Ignition is skipped"
  fi
}

# AppArmor 4 from Debian 13, with the glibc that it needs.
need_apparmor_parser() {
  [[ -d $TOOLS/apparmor ]] && return
  say "installing AppArmor's parser into .tools/apparmor"
  new_scratch
  if debian_unpack --suite trixie apparmor libc6; then
    mv "$scratch/debian" "$TOOLS/apparmor"
  else
    say "Debian's package is unavailable; the test of the AppArmor profile is skipped"
  fi
  rm -rf "$scratch"
}

need_bench_packages() {
  need_ignition
  need_packages xz=xz-utils
  need_packages time=time nginx=nginx-light aria2c=aria2
}
