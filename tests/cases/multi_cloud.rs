//! `examples/multi-cloud`, unedited, on a mock of each cloud.

use serde_json::{Value as Json, json};

use crate::support::clouds::{Cloud, Mock};
use crate::support::{Lab, LoopDevice, Need, Reply, Run, Server, assert_contains, repository, tools};

cases! {
    [Need::Root]:
        a_worker_gets_its_name_keys_and_disk_on_every_cloud,
        a_failed_boot_is_reported;
    [Need::Root, Need::Cluster]:
        a_master_runs_a_control_plane_from_its_disk;
}

struct Machine {
    disk: LoopDevice,
    metadata: Server,
    webhook: Server,
    lab: Lab,
}

impl Machine {
    fn new(mock: Mock) -> Self {
        let lab = mock.cloud.machine();
        lab.sh("rm -f {/etc,/usr/lib,/lib}/udev/rules.d/*azure*");
        let disk = LoopDevice::attach(&lab, 512);
        disk.link_at(&lab, disk_path(mock.cloud));
        Self { disk, metadata: mock.serve(&lab), webhook: Server::start(&lab, |_| Reply::new(204, "")), lab }
    }

    fn boot(&self, vars: &[String]) -> Run {
        let url = self.metadata.url("");
        let endpoint = json!({"aws": url, "gce": url, "azure": url, "nocloud": url});
        let own = [format!("endpoint={endpoint}"), format!("webhook={}", self.webhook.url("/"))];
        let mut command = self.lab.run_command(repository().join("examples/multi-cloud/plan.yaml"));
        Run::of(command.args(own.iter().chain(vars).flat_map(|var| ["--var", var])))
    }

    fn last_report(&self) -> Json {
        serde_json::from_slice(&self.webhook.requests().pop().expect("no report came").body).unwrap()
    }
}

fn disk_path(cloud: Cloud) -> &'static str {
    match cloud {
        Cloud::Aws => "/dev/sdf",
        Cloud::Gce => "/dev/disk/by-id/google-data",
        Cloud::Azure => "/dev/disk/azure/data/by-lun/0",
        Cloud::NoCloud => "/dev/disk/by-id/virtio-data",
    }
}

fn a_worker_gets_its_name_keys_and_disk_on_every_cloud() {
    let names = ["ip-10-0-0-1.eu-west-1.compute.internal", "node-1.c.acme.internal", "set000003", "lab-1"];
    for (cloud, name) in Cloud::ALL.into_iter().zip(names) {
        let machine = Machine::new(cloud.mock());
        let (run, lab) = (machine.boot(&[]).ok(), &machine.lab);
        assert_eq!([lab.sh("uname -n"), lab.sh("cat ~admin/.ssh/authorized_keys")], [name.into(), cloud.ssh_key()]);
        assert_eq!(run.output("cloud", "disks")["data"], disk_path(cloud));
        assert_eq!(lab.sh("findmnt --noheadings --output SOURCE /mnt/data"), machine.disk.node);
        assert_eq!([lab.sh("cat /proc/sys/net/ipv4/ip_forward"), run.status("etcd")], ["1", "skipped"]);
        assert_eq!(machine.last_report()["instance"], run.output("cloud", "instance-id"));
        machine.boot(&[]).ok();
        for (step, ending) in machine.last_report()["steps"].as_object().unwrap() {
            assert!(ending["status"] == "unchanged" || ending["status"] == "skipped", "{step} on {cloud:?}: {ending}");
        }
    }
}

fn a_failed_boot_is_reported() {
    let machine = Machine::new(Cloud::Gce.mock());
    machine.lab.sh(&format!("mkswap {}", machine.disk.node));
    machine.boot(&[]).fails("disk", "it holds swap");
    let steps = machine.last_report()["steps"].take();
    assert_eq!([&steps["disk"]["status"], &steps["kubelet-flags"]["status"]], ["failed", "blocked"]);
    assert_contains(steps["disk"]["error"].as_str().unwrap(), "it holds swap");
    machine.lab.sh("rm /sys/class/firmware/*");
    machine.boot(&[]).fails("cloud", "every one of its plugins skipped");
    assert_contains(
        machine.last_report()["steps"]["cloud"]["error"].as_str().unwrap(),
        "every one of its plugins skipped",
    );
}

fn a_master_runs_a_control_plane_from_its_disk() {
    let machine = Machine::new(Mock { role: "master", ..Cloud::Aws.mock() });
    let tools = tools().display().to_string();
    let vars = [format!("server-tarball={tools}/kubernetes-server.tar.gz"), format!("etcd-binary={tools}/bin/etcd")];
    assert_eq!(machine.boot(&vars).ok().status("kubelet-flags"), "skipped");
    let kubectl = format!("{tools}/bin/kubectl --kubeconfig /mnt/data/kubernetes/admin.conf");
    assert_eq!(machine.lab.sh(&format!("{kubectl} get --raw /readyz")), "ok");
    assert!(machine.lab.exists("/mnt/data/etcd/member"));
    assert_eq!(machine.last_report()["steps"]["control-plane"]["status"], "changed");
}
