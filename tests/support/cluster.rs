//! For cases that run etcd or Kubernetes.

use super::{Lab, tools, wait_until};

/// The shortest plan for a control plane. Its last step's `with` may be continued.
pub const SHORT_PLAN: &str = r#"
steps:
  pki:
    uses: pki
    with: {dir: k8s}
  etcd:
    uses: etcd
    with: {name: main, binary: bin/etcd, data-dir: data, pki: "${{ steps.pki.dir }}"}
  control-plane:
    uses: control-plane
    with:
      bin-dir: bin
      etcd: ${{ steps.etcd.url }}
      pki: ${{ steps.pki.dir }}
"#;

pub const IMAGE: &str = "localhost/etcd:test";

/// An isolated lab, with the binaries at `bin`.
pub fn lab() -> Lab {
    let lab = Lab::isolated();
    std::os::unix::fs::symlink(tools().join("bin"), lab.path("bin")).unwrap();
    lab
}

/// The ids of the lab's processes with one of these names, which is a regular expression.
pub fn processes(lab: &Lab, names: &str) -> String {
    lab.sh(&format!("pgrep -x '{names}' || true"))
}

/// As a power cut would.
pub fn kill(lab: &Lab, names: &str) {
    lab.sh(&format!("kill -KILL {}", processes(lab, names).replace('\n', " ")));
    wait_until("the processes end", || processes(lab, names).is_empty());
}

/// The arguments of the lab's one process of this name.
pub fn arguments(lab: &Lab, name: &str) -> Vec<String> {
    lab.read(&format!("/proc/{}/cmdline", processes(lab, name))).split('\0').map(Into::into).collect()
}

/// Whether the lab's one process of this name finds the path.
pub fn sees(lab: &Lab, name: &str, path: &str) -> bool {
    let root = format!("/proc/{}/root", processes(lab, name));
    lab.sh(&format!("test -d {root}/usr; test -e {root}{path} && echo found || true")) == "found"
}

/// Lists each file under a directory with its hash.
pub fn digest(lab: &Lab, directory: &str) -> String {
    lab.sh(&format!("find {directory} -type f -exec sha256sum {{}} + | sort"))
}

/// Gives the lab's podman an [`IMAGE`] with etcd and its libraries, and settings that work in a container.
pub fn import_image(lab: &Lab) {
    lab.sh(&format!("image={IMAGE}\n{}", include_str!("podman.sh")));
}

/// The example's vars, as `./dev run` gives them.
pub fn tarball_vars(tools_at: &str) -> Vec<String> {
    let hash = std::fs::read_to_string(tools().join("kubernetes-server.tar.gz.sha256")).unwrap();
    vec![
        format!("etcd-binary={tools_at}/bin/etcd"),
        format!("server-tarball={tools_at}/kubernetes-server.tar.gz"),
        format!("server-tarball-hash=sha256:{}", hash.trim()),
    ]
}
