//! The pages on moving from another tool.

use crate::support::sha256;

use super::block::{Cover, source};
use super::page::Page;
use super::shell::Shell;
use crate::support::{BOOTWRIGHT, Lab, Reply, Server, assert_contains, tools};

/// What the page's cloud-config and its plan both set.
const OUTCOME: &str = "uname -n; getent passwd deploy | cut -d: -f6,7; id -Gn deploy; stat -c '%a %U:%G' /etc/app.conf
    cat ~deploy/.ssh/authorized_keys /etc/app.conf /var/log/first-boot";

fn boot_with_user_data(lab: &mut Lab) {
    lab.seed("i-1", lab.read("user-data"));
    lab.boot();
    lab.await_boot();
}

/// The cloud-config under real cloud-init, the plan beside it, and the plan alone leave the same machine.
pub fn from_cloud_init([page]: &[Page; 1]) {
    let mut before = Lab::with_stock_image();
    page.block("runcmd:").save(&before, "user-data");
    boot_with_user_data(&mut before);
    let outcome = before.sh(OUTCOME);
    assert_contains(&outcome, "web-1\n/home/deploy:/bin/bash\ndeploy adm\n640 root:deploy\n");
    for module in before
        .sh("ls /usr/lib/python3/dist-packages/cloudinit/config")
        .lines()
        .filter_map(|file| file.strip_prefix("cc_"))
    {
        let module = module.trim_end_matches(".py");
        let is_named = page.spans.iter().any(|(_, span)| span == module);
        assert!(
            is_named || NICHE_MODULES.iter().any(|part| module.contains(part)),
            "the page lacks cloud-init's {module}"
        );
    }

    // Whatever cloud this machine is on, the lab's is NoCloud.
    let plan = page.block("per-instance");
    let on_nocloud = plan.with(&[("uses: cloud\n", "uses: cloud-nocloud\n")]);
    plan.simulate(
        &Lab::new(),
        &plan.text,
        "files: {/var/lib/cloud/seed/nocloud/meta-data: 'instance-id: i-1'}\nprograms: [{command: [sh, '**']}]",
    );

    let mut beside = Lab::with_stock_image();
    let mirror = Server::start(&beside, |_| Reply::new(200, std::fs::read(BOOTWRIGHT).unwrap()));
    beside.write("plan.yaml", &on_nocloud);
    page.block("preserve_hostname").save(&beside, "rest.yaml");
    beside.sh("mount --bind . /image/mnt");
    let stand_ins = [
        ("https://mirror.example", &*mirror.url("")),
        ("cloud-init devel", "chroot /image env -C /mnt cloud-init devel"),
    ];
    page.block("make-mime").run_with(&Shell::on_a_machine(&beside), &stand_ins);
    beside.sh("umount /image/mnt");
    boot_with_user_data(&mut beside);
    beside.sh("systemctl is-active cloud-final; bootwright status --wait; grep ^127.0.1.1 /etc/hosts; test -s /etc/bootwright/plan.yaml");
    assert_eq!(beside.sh(OUTCOME), outcome);

    let mut alone = Lab::with_stock_image();
    alone.write("plan.yaml", &on_nocloud);
    page.block("cloud-init.disabled").run_with(&Shell::on_a_machine(&alone), &[("/mnt/image", "/image")]);
    alone.keep_to_nocloud();
    boot_with_user_data(&mut alone);
    alone.sh("bootwright status --wait; test ! -e /var/lib/cloud/instance");
    assert_eq!(alone.sh(OUTCOME), outcome);
    plan.covered(Cover::Ran);
}

/// Those of one vendor or distribution, which the page calls "other tools' modules", and cloud-init's own upkeep.
const NICHE_MODULES: [&str; 9] =
    ["apk_", "migrator", "rh_", "rightscale", "_rmc", "spacewalk", "ubuntu_", "wireguard", "zypper_"];

pub fn from_kops([page, reference]: &[Page; 2]) {
    const NODEUP: &str = "#!/bin/sh\necho \"$AWS_REGION $*\" >/opt/kops/called\n";
    let lab = Lab::isolated();
    let (shell, mirror) = (Shell::on_a_machine(&lab), Server::start(&lab, |_| Reply::new(200, NODEUP)));
    let (shown_url, url) = ("https://mirror.example", mirror.url(""));
    let script = source("tests/fixtures/kops/current.txt").replace("@MIRROR@/missing,", "");
    let script = script.replace("@MIRROR@", &url).replace("@HASH@", &sha256(NODEUP));
    page.block("NODEUP_URL").shows(&script.replace(&url, shown_url));
    lab.write("user-data", &script);
    page.block("import kops").run(&shell);
    page.block("uses: nodeup").shows(&lab.read("plan.yaml").replace(&url, shown_url));

    let outcome = || lab.sh("cd /opt/kops; cat called conf/kube_env.yaml bin/nodeup; rm -r /opt/kops");
    lab.sh("bash user-data");
    let before = outcome();
    assert_contains(&before, "eu-north-1 --install-systemd-unit");
    page.block("bootwright run").run(&shell);
    assert_eq!(outcome(), before);
    page.block("--binary-url").run_with(&shell, &[(shown_url, &url)]);
    assert_contains(&lab.sh("sh -n new-user-data; cat new-user-data"), &url);

    lab.write(
        "user-data",
        script.replace("  chmod +x nodeup\n", "  chmod +x nodeup\n  mount /dev/nvme1n1 /var/lib/containerd\n"),
    );
    let refusal = shell.attempt("bootwright import kops user-data").exits(2).stdout;
    let line = lab.sh("grep -n nvme1n1 user-data | cut -d: -f1");
    reference.block("no equivalent").shows(&refusal.replace(&format!("user-data:{line}:"), "user-data:97:"));
}

pub fn from_kubemark([page]: &[Page; 1]) {
    let lab = Lab::isolated();
    let shell = Shell::in_a_checkout(&lab);
    page.block("--target-ram-mb").save(&lab, "apiserver_flags");
    let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    lab.sh(&format!(
        "touch controllers_flags scheduler_flags; cp '{0}/bin/etcd' /usr/local/bin
         cp '{0}/kubernetes-server.tar.gz' kubernetes-server-linux-{arch}.tar.gz",
        tools().display()
    ));
    page.block("cp -r").run_with(&shell, &[("amd64", arch)]);
    page.block("was removed").shows(&page.block("bootwright run").exits(1, &shell, &[]));
    page.block("CLUSTER-IP").shows(&page.block("sed -i").run(&shell));
}
