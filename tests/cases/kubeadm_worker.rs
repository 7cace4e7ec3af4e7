//! `examples/kubeadm-worker`, with real systemd and apt. The packages and the kernel are stand-ins.

use crate::support::packages::{APT, GPG};
use crate::support::{BOOTABLE, Lab, Need, Run, assert_contains, repository};

cases! {
    [Need::Root, BOOTABLE, APT, GPG]:
        a_blank_machine_is_prepared_and_joins_once;
}

const TOKEN: &str = "abcdef.0123456789marker";

/// It joins only a machine that passes its preflight checks.
const KUBEADM: &str = "set -e
grep -q SystemdCgroup /run/containerd.seen
[ $(cat /proc/sys/net/ipv4/ip_forward /proc/sys/net/bridge/bridge-nf-call-iptables | xargs | tr -d ' ') = 11 ]
[ $(wc -l </proc/swaps) = 1 ] && [ \"$1 $2\" = 'join --config' ] && [ ! -e /etc/kubernetes/kubelet.conf ]
cp $3 /etc/kubernetes/kubelet.conf";

fn package(lab: &Lab, name: &str, version: &str, programs: &[(&str, &str)], is_daemon: bool) {
    let tree = format!("{name}-{version}");
    for (program, script) in programs {
        lab.write(&format!("{tree}/usr/bin/{program}"), format!("#!/bin/sh\n{script}\n"));
    }
    if is_daemon {
        let unit = format!("[Service]\nExecStart=/usr/bin/{name}\n[Install]\nWantedBy=multi-user.target\n");
        lab.write(&format!("{tree}/usr/lib/systemd/system/{name}.service"), unit);
        lab.write(&format!("{tree}/DEBIAN/postinst"), format!("#!/bin/sh\nsystemctl start {name}\n"));
    }
    lab.build_deb(
        name,
        version,
        &format!("cp -r $DIR/{tree}/. .; chmod +x usr/bin/*; find DEBIAN -name postinst -exec chmod +x {{}} +"),
    );
}

fn a_blank_machine_is_prepared_and_joins_once() {
    let mut lab = Lab::with_image();
    let containerd = "cp /etc/containerd/config.toml /run/containerd.seen; exec sleep infinity";
    package(&lab, "containerd", "1.7", &[("containerd", containerd), ("ctr", "test -s /run/containerd.seen")], true);
    for version in ["1.34.3-1.1", "1.35.0-1.1"] {
        package(
            &lab,
            "kubelet",
            version,
            &[("kubelet", "test -e /etc/kubernetes/kubelet.conf && exec sleep infinity")],
            true,
        );
        package(&lab, "kubeadm", version, &[("kubeadm", KUBEADM)], false);
    }
    lab.publish_debs();
    lab.boot();
    lab.await_boot();
    lab.forget_apt_sources();
    lab.stand_in_for_the_kernel();
    lab.sh("mount -t tmpfs none /proc/sys/net; cd /proc/sys/net; mkdir ipv4 bridge
            echo 0 | tee ipv4/ip_forward bridge/bridge-nf-call-ip{,6}tables");
    lab.write("/etc/kubernetes/join-token", format!("{TOKEN}\n"));
    let server = lab.serve_repository(|_| None);
    let run = || {
        let mut command = lab.run_command(repository().join("examples/kubeadm-worker/plan.yaml"));
        Run::of(command.args([
            "--var",
            &format!("repository={}", server.url("/")),
            "--var",
            "api-server=10.0.0.9:6443",
        ]))
    };
    let first = run().ok();
    assert!(!(first.stdout + &first.stderr).contains(TOKEN));
    let joined_with = lab.read("/etc/kubernetes/kubelet.conf");
    [TOKEN, "10.0.0.9:6443"].iter().for_each(|value| assert_contains(&joined_with, value));
    assert_eq!(lab.read("kernel.log"), "modprobe overlay\nmodprobe br_netfilter\nswapoff --all\n");
    assert_eq!(lab.sh("cat /usr/share/kubelet/version; apt-mark showhold"), "1.34.3-1.1\nkubeadm\nkubelet");
    assert_eq!(
        lab.sh("systemctl is-active containerd kubelet; systemctl is-enabled kubelet"),
        "active\nactive\nenabled"
    );
    assert_eq!(lab.sh("systemctl is-enabled swap.target || true"), "masked");
    run().unchanged();
}
