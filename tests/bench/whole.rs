//! From a tarball to a control plane with its addons applied, beside the two scripts in sequence.

use std::time::Instant;

use crate::addons::{addon, document};
use crate::control_plane::{await_floor, example};
use crate::measure::{Bench, Sample};
use crate::support::{Lab, Run, cluster, repository, tools};

const KINDS: &str = "serviceaccounts,configmaps,roles,rolebindings,deployments";

fn lab_with_addons(objects: usize) -> Lab {
    let lab = cluster::lab();
    for name in (0..objects / 5).map(|number| format!("addon-{number}")) {
        let text: String = addon(&name, "kube-system").iter().map(|(_, object)| document(object)).collect();
        lab.write(&format!("addons/{name}.yaml"), text);
    }
    lab
}

fn lab_with_keys(objects: usize) -> Lab {
    let lab = lab_with_addons(objects);
    lab.run("steps: {pki: {uses: pki, with: {dir: k8s, server: 'https://127.0.0.1:6443'}}}").ok();
    lab
}

fn checked(lab: &Lab, kubeconfig: &str, objects: usize, sample: Sample) -> Sample {
    let listed = lab.sh(&format!("bin/kubectl --kubeconfig {kubeconfig} -n kube-system get {KINDS} -o name"));
    assert_eq!(listed.matches("/addon-").count(), objects);
    sample
}

fn bootwright(objects: usize) -> Sample {
    let lab = lab_with_addons(objects);
    let sample = Sample::of(example(&lab).arg("--var").arg(lab.fill("addons=$DIR/addons")));
    checked(&lab, "/etc/srv/kubernetes/admin.conf", objects, sample)
}

fn scripts(objects: usize) -> Sample {
    let lab = lab_with_keys(objects);
    let script = repository().join("tests/bench/peers/control-plane.sh");
    let sample = Sample::of(lab.command("bash").arg(script).arg(tools().join("kubernetes-server.tar.gz")));
    checked(&lab, "k8s/super-admin.conf", objects, sample)
}

/// The floor's API server, then the applies: no tarball, no other component, and no wait for a service account.
fn floor(objects: usize) -> Sample {
    let lab = lab_with_addons(objects);
    let requests = (0..objects / 5).flat_map(|number| addon(&format!("addon-{number}"), "kube-system")).map(|(path, object)| {
        format!(
            "url https://127.0.0.1:6443{path}/{}?fieldManager=curl\nrequest PATCH\ninsecure\nfail\noauth2-bearer floor\n\
             header content-type:application/apply-patch+yaml\ndata-binary {}\n",
            object["metadata"]["name"].as_str().unwrap(),
            serde_json::Value::from(object.to_string())
        )
    });
    lab.write("requests", requests.collect::<Vec<_>>().join("next\n"));
    await_floor(lab, |lab, start: Instant| {
        Run::of(lab.command("curl").args([
            "--parallel",
            "--parallel-max",
            "32",
            "--fail-early",
            "--config",
            "requests",
        ]))
        .ok();
        Sample { time: start.elapsed(), peak_kib: None }
    })
}

pub fn bench(bench: &Bench) {
    let objects = if bench.smoke { 20 } else { 200 };
    bench.compare(
        &format!("From nothing to a control plane with {objects} addons"),
        5,
        &[
            ("bootwright", &|| bootwright(objects)),
            ("the two scripts", &|| scripts(objects)),
            ("floor", &|| floor(objects)),
        ],
    );
}
