//! Plans in the reference pages that name a cloud, a mirror or other machines. They run on the simulated machine.

use super::page::Page;
use crate::support::Lab;

pub fn clouds([page]: &[Page; 1]) {
    let plan = page.block("uses: cloud");
    let case = r#"
files: {/var/lib/cloud/seed/nocloud/meta-data: "{instance-id: i-1, local-hostname: lab-1}"}
disks: {/dev/disk/by-id/virtio-data: {holds: blank}}
expect: {mounts: {/mnt/data: /dev/disk/by-id/virtio-data}, files: {/etc/hostname: "lab-1\n"}}"#;
    plan.simulate(&Lab::new(), &plan.text, case);
}

pub fn downloads([page]: &[Page; 1]) {
    let lab = Lab::new();
    lab.sh("mkdir simulated top; echo -n binary >top/etcd; tar czf simulated/etcd.tar.gz top");
    let [program, archive] =
        ["top/etcd", "simulated/etcd.tar.gz"].map(|file| lab.sh(&format!("sha256sum {file} | cut -c-64")));
    let plan = page.block("uses: download");
    let case = format!(
        r#"
http:
  - {{request: "PUT http://169.254.169.254/*", reply: {{fault: refuse}}}}
  - {{request: "HEAD https://s3.us-east-1.amazonaws.com/*", reply: {{status: 404}}}}
  - {{request: "GET https://mirror.example/v1.34.3/kubelet.sha256", reply: {{body: "{program}"}}}}
  - {{request: "GET https://mirror.example/v1.34.3/kubelet", reply: {{body: binary}}}}
  - {{request: "GET https://mirror.example/etcd-*", reply: {{from: etcd.tar.gz}}}}
expect: {{files: {{/usr/local/bin/kubelet: {{content: binary, mode: 0755}}, /opt/etcd/etcd: binary}}}}"#
    );
    plan.simulate(&lab, &plan.with(&[(&"0123456789abcdef".repeat(4), &archive)]), &case);
}

pub fn packages_and_units([page]: &[Page; 1]) {
    let packages = page.block("uses: packages");
    let case = r#"
http: [{request: "GET https://apt.acme.example/key.asc", reply: {body: "-----BEGIN PGP PUBLIC KEY BLOCK-----"}}]
programs:
  - {command: [dpkg-query, --show, "*", "*"], first: [{stdout: install}], reply: {stdout: hold}}
  - command: [dpkg-query, --show, "*"]
    first: [{stdout: ""}]
    reply: {stdout: "installed\tjq\tamd64\t1.6\t\ninstalled\tacme-agent\tamd64\t2.4.1\t\n"}
  - command: [apt-get, "**"]
  - command: [apt-mark, "**"]
expect: {commands: [[apt-get, install, "**"], [apt-mark, "*", hold, acme-agent]]}"#;
    packages.simulate(&Lab::new(), &packages.text, case);

    let unit = page.block("unit: containerd");
    let needed = "  packages: {uses: files}\n  config: {uses: files, with: {files: [{path: /etc/containerd/config.toml, content: a}]}}";
    unit.simulate(&Lab::new(), &format!("{}{needed}", unit.text), "expect: {services: {containerd: []}}");
}

/// The second master resumes on its data.
pub fn three_masters([page]: &[Page; 1]) {
    let step = page.block("uses: etcd");
    let steps: String = step.text.lines().map(|line| format!("  {line}\n")).collect();
    let case = r#"
machine: {hostname: master-2}
files: {/var/lib/etcd/master-2/member/wal/0.wal: "\b\0\0\0\0\0\0\0\b\x01\x1a\x04\b\x0a\x10\x0c"}
programs: [{command: [etcd, --version], reply: {stdout: "etcd Version: 3.5.21"}}]
http:
  - {request: "GET https://10.0.0.12:2379/*", reply: {json: {health: "true"}}}
  - {request: "POST https://10.0.0.12:2379/v3/maintenance/status", reply: {json: {isLearner: false}}}
  - request: GET https://10.0.0.1*
    reply: {headers: {x-etcd-cluster-id: c}, json: [{name: master-1}, {name: master-2}, {name: master-3}]}
expect: {services: {etcd-master-2: [--name=master-2]}}"#;
    step.simulate(&Lab::new(), &format!("steps:\n  pki: {{uses: pki, with: {{names: [10.0.0.12]}}}}\n{steps}"), case);
}
