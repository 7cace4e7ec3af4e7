//! The examples' READMEs, and the pages that need the cluster of one.

use serde_json::json;

use super::page::Page;
use super::shell::Shell;
use crate::support::clouds::Cloud;
use crate::support::{Lab, LoopDevice, Reply, Server, assert_contains, tools, wait_until};

pub fn a_control_plane_and_its_addons([example, moving, addons]: &[Page; 3]) {
    let lab = Lab::isolated();
    let shell = Shell::in_a_checkout(&lab);
    let mirror = Server::start(&lab, |request| match std::fs::read(tools().join(&request.path[1..])) {
        Ok(bytes) => Reply::new(200, bytes),
        Err(_) => Reply::new(404, ""),
    });
    lab.sh(&format!("cp '{}/bin/etcd' /usr/local/bin; ip address add 10.0.0.5/32 dev lo", tools().display()));
    let tarball =
        ("https://dl.k8s.io/v1.34.3/kubernetes-server-linux-amd64.tar.gz", &*mirror.url("/kubernetes-server.tar.gz"));
    assert_contains(&example.block("bootwright run").run_with(&shell, &[tarball]), "\nkube-system ");

    shell.run("cd $LAB; export KUBECONFIG=/etc/srv/kubernetes/admin.conf");
    let leader = "kubectl -n kube-system get lease kube-controller-manager -o jsonpath={.spec.holderIdentity} | grep _";
    wait_until("the controller manager leads", || shell.attempt(leader).code == Some(0));
    from_the_addon_manager(moving, &shell);
    a_dry_run_of_addons(addons, &shell);
}

fn from_the_addon_manager(page: &Page, shell: &Shell) {
    let greeting =
        |fields: &str| shell.run(&format!("kubectl -n kube-system get configmap greeting -o 'jsonpath={fields}'"));
    page.block("kind: ConfigMap").save(shell.lab, "/etc/kubernetes/addons/greeting.yaml");
    page.block("kubectl apply").run(shell);
    let before = greeting("{.metadata.uid} {.data}");
    page.block("would configure").shows(&page.block("--dry-run").run(shell));
    assert_contains(&greeting("{.metadata.annotations}"), "last-applied");
    page.block("--watch").run_with(shell, &[("bootwright", "first_round bootwright")]);
    assert_eq!(greeting("{.metadata.uid} {.data}{.metadata.annotations}"), before);
}

fn a_dry_run_of_addons(page: &Page, shell: &Shell) {
    let object = |version: &str, kind: &str, name: &str, rest: &str| {
        let labels = "labels: {addonmanager.kubernetes.io/mode: Reconcile}";
        format!("---\n{{apiVersion: {version}, kind: {kind}, metadata: {{name: {name}, {labels}}}, {rest}}}\n")
    };
    let deployment = |number: u8| {
        let template =
            format!("{{metadata: {{labels: {{a: b}}}}, spec: {{containers: [{{name: a, image: 'a:{number}'}}]}}}}");
        let spec = format!("spec: {{replicas: {number}, selector: {{matchLabels: {{a: b}}}}, template: {template}}}");
        object("apps/v1", "Deployment", "coredns", &spec)
    };
    let (lab, manifest) = (shell.lab, "/etc/kubernetes/addons/dns.yaml");
    lab.sh("cp /etc/srv/kubernetes/super-admin.conf /etc/kubernetes");
    page.block("uses: addons").save_plan(lab, "plan.yaml");
    lab.write(manifest, deployment(1) + &object("v1", "Service", "kube-dns-old", "spec: {ports: [{port: 53}]}"));
    shell.run("bootwright run plan.yaml");
    lab.write(manifest, object("v1", "ConfigMap", "coredns", "data: {}") + &deployment(2));
    let listed = shell.run(&format!("{} plan.yaml 2>/dev/null", page.span("bootwright run --dry-run")));
    page.block("would prune").shows(&listed.replace("addons: ", ""));
}

pub fn outside_plugins([agent, hetzner, python]: &[Page; 3]) {
    // So that cargo's work is kept, for other cases and for the next time.
    ["acme-agent", "cloud-hetzner"].iter().for_each(|name| Lab::new().build_example(name));
    let lab = Lab::isolated();
    let shell = Shell::in_a_checkout(&lab);
    assert_eq!(agent.block("plugin build").run(&shell).matches("# wide:").count(), 2);
    shell.run("cd $LAB");
    hetzner.block("plugin build").run(&shell);
    let run = hetzner.block("bootwright run");
    run.run_with(&shell, &[("sudo", "vet"), ("VOLUME-ID", "100200300")]);
    run.left_to(
        "outside_examples::hetzner_joins_the_multi_cloud_plan",
        "tests/cases/outside_examples.rs",
        &["plan.yaml"],
    );

    let build = ["componentize-py", "--wit-path", "--world", "componentize", "--output", "motd.wasm"];
    let steps = python.block("componentize");
    for command in steps.text.lines().filter(|line| line.starts_with("bootwright")) {
        shell.run(&format!("{} --help", command.split(" -- ").next().unwrap()));
    }
    steps.left_to("outside_examples::a_python_step_is_held_to_its_grants", "tests/support/plugins.rs", &build);
}

pub fn masters_and_workers([multi_cloud, masters, worker]: &[Page; 3]) {
    let lab = Cloud::Gce.machine();
    let shell = Shell::in_a_checkout(&lab);
    let disk = LoopDevice::attach(&lab, 64);
    disk.link_at(&lab, "/dev/disk/by-id/google-data");
    let (metadata, webhook) = (Cloud::Gce.mock().serve(&lab), Server::start(&lab, |_| Reply::new(204, "")));
    multi_cloud.block("bootwright check").run(&shell);
    let mocks = format!("{} --var 'endpoint={}'", webhook.url("/"), json!({"gce": metadata.url("")}));
    multi_cloud.block("bootwright run").run_with(&shell, &[("https://hooks.example/boot", &mocks)]);
    assert_eq!(webhook.requests().len(), 1);

    shell.run("export TOKEN=abcdef.0123456789abcdef HASH=$(sha256sum </dev/null | cut -c-64)");
    let join = worker.block("bootwright run");
    join.run_with(&shell, &[("sudo bootwright", "vet bootwright")]);
    assert_eq!(lab.mode("/etc/kubernetes/join-token"), 0o600);
    let parts = ["examples/kubeadm-worker/plan.yaml", "/etc/kubernetes/join-token", "api-server="];
    join.left_to("kubeadm_worker::a_blank_machine_is_prepared_and_joins_once", "tests/cases/kubeadm_worker.rs", &parts);

    masters.block("ca.yaml").run(&shell);
    shell.run("test -s ca/pki/ca.key; hostname master-1");
    let each = masters.block("--watch");
    each.run_with(&shell, &[("bootwright", "vet bootwright")]);
    let case = "three_masters::the_example_outlives_a_master_and_takes_it_back_wiped";
    each.left_to(case, "tests/cases/three_masters.rs", &["plan.yaml", "masters={master-1: "]);
}
