//! The `control-plane` step and `examples/control-plane`, with the real Kubernetes.

use crate::support::cluster::{self, IMAGE, SHORT_PLAN, arguments, kill, processes, sees, tarball_vars};
use crate::support::{BOOTWRIGHT, Lab, LoopDevice, NOBODY, Need, Run, assert_contains, repository, tools, wait_until};

cases! {
    []:
        flags_that_no_longer_exist_are_named_before_any_change;
    [Need::Root, Need::Cluster]:
        the_example_survives_a_power_cut_on_its_disk,
        the_example_boots_under_try_as_root,
        the_example_boots_under_try_as_another_user,
        the_daemons_see_only_what_their_flags_name,
        flags_override_the_defaults_and_a_wrong_one_stops_nothing;
    [Need::Root, Need::Cluster, Need::Program("podman"), Need::Program("runc")]:
        the_example_runs_etcd_from_an_image_with_events_elsewhere;
}

/// The kernel cuts a process's name at 15 characters.
const SERVICES: &str = "etcd|kube-.*";
const KUBECTL: &str = "bin/kubectl --kubeconfig /etc/srv/kubernetes/admin.conf";

fn vars(pairs: &[String]) -> Vec<&str> {
    pairs.iter().flat_map(|pair| ["--var", pair]).collect()
}

fn run_example(lab: &Lab, pairs: &[String]) -> Run {
    Run::of(lab.run_command(repository().join("examples/control-plane/plan.yaml")).args(vars(pairs)))
}

/// The keys under a prefix in the etcd at this URL.
fn stored(lab: &Lab, url: &str, prefix: &str) -> String {
    let tls = "--cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key";
    lab.sh(&format!(
        "cd /etc/srv/kubernetes/pki/etcd; $DIR/bin/etcdctl {tls} --endpoints {url} get {prefix} --prefix --keys-only"
    ))
}

fn assert_events_go_to(lab: &Lab, url: &str) {
    wait_until("an event is stored", || !stored(lab, url, "/registry/events/").is_empty());
    assert_eq!(stored(lab, "https://127.0.0.1:2379", "/registry/events/"), "");
    assert_eq!(stored(lab, url, "/registry/namespaces/"), "");
}

fn assert_only_the_guarded_api_is_exposed(lab: &Lab) {
    assert_eq!(lab.sh("ss -Hltn | awk '$4 !~ /^127.0.0.1:/ {print $4}'"), "*:6443");
    let status = |options: &str| lab.sh(&format!("curl -s -o /dev/null -w '%{{http_code}}' {options}/api/v1/secrets"));
    assert_eq!(status("http://127.0.0.1:6443"), "400");
    assert_eq!(status("--cacert /etc/srv/kubernetes/pki/ca.crt https://127.0.0.1:6443"), "403");
    let node = "bin/kubectl --kubeconfig /etc/srv/kubernetes/kubelet.conf";
    assert_eq!(lab.sh(&format!("{node} auth can-i create nodes 2>/dev/null")), "yes");
    assert_contains(&lab.sh(&format!("! {node} get secrets 2>&1")), "Forbidden");
}

fn the_example_survives_a_power_cut_on_its_disk() {
    let lab = cluster::lab();
    let disk = LoopDevice::attach(&lab, 512);
    disk.link_at(&lab, "/dev/disk/by-id/google-master-pd");
    let pairs = tarball_vars(tools().to_str().unwrap());
    let first = run_example(&lab, &pairs).ok();
    assert_eq!(first.output("control-plane", "url"), "https://127.0.0.1:6443");
    lab.sh(&format!("{KUBECTL} create configmap kept --from-literal key=value"));
    lab.sh("cd /mnt/disks/master-pd; ls var/etcd/data{,-events}/member srv/kubernetes/pki/ca.key /etc/srv/sshproxy/");
    lab.sh(
        "for log in etcd{,-events} kube-{apiserver,scheduler,controller-manager}; do test -s /var/log/$log.log; done",
    );
    assert_eq!(lab.sh("ps -C etcd -o user="), "etcd\netcd");
    let hard_limit: u64 = lab.sh("ulimit -Hn").parse().unwrap();
    let limit = lab.sh(&format!("prlimit --pid {} --nofile --noheadings -o HARD", processes(&lab, "kube-apiserver")));
    assert!(limit == "65536" || limit == hard_limit.to_string() && first.stderr.contains("hard limit"), "{limit}");
    assert_events_go_to(&lab, "https://127.0.0.1:4002");
    assert_only_the_guarded_api_is_exposed(&lab);

    let pids = processes(&lab, SERVICES);
    assert_eq!(pids.lines().count(), 5);
    run_example(&lab, &pairs).unchanged();
    assert_eq!(processes(&lab, SERVICES), pids);

    kill(&lab, SERVICES);
    assert_eq!(lab.sh("umount /mnt/disks/master-pd; ls -A /mnt/disks/master-pd"), "");
    let again = run_example(&lab, &pairs).ok();
    assert_eq!([again.status("disk"), again.status("pki")], ["changed", "unchanged"]);
    assert_eq!(lab.sh(&format!("{KUBECTL} get configmap kept -o jsonpath={{.data.key}}")), "value");
}

fn boots_under_try(user: u32) {
    let lab = Lab::isolated();
    // Under a directory that the user may enter, wherever the repository is.
    let example = repository().join("examples/control-plane");
    lab.sh(&format!(
        "mkdir tools; mount --bind '{}' tools; cp -r '{}' example; touch bootwright; mount --bind '{BOOTWRIGHT}' bootwright",
        tools().display(),
        example.display()
    ));
    let traces =
        || lab.sh("find /etc /opt /var/log /var/lib/bootwright /var/etcd /mnt $DIR -xdev -maxdepth 2 2>&1 | sort");
    let before = traces();
    let tools_at = lab.fill("$DIR/tools");
    let mut command = lab.command("setpriv");
    command.args([format!("--reuid={user}"), format!("--regid={user}"), "--clear-groups".into()]);
    command.args(["./bootwright", "try", "example/plan.yaml", "--share", &tools_at]);
    command.args(vars(&tarball_vars(&tools_at))).args(["--", "./show-cluster"]);
    let run = Run::of(command.env("PATH", format!("{tools_at}/bin:/usr/sbin:/usr/bin:/sbin:/bin"))).ok();
    for row in
        ["\nkube-system ", "$ kubectl get serviceaccount default\nNAME", "\nserviceaccount/event-reader ", "/local "]
    {
        assert_contains(&run.stdout, row);
    }
    assert_eq!(processes(&lab, SERVICES), "");
    assert_eq!(traces(), before);
}

fn the_example_boots_under_try_as_root() {
    boots_under_try(0);
}

fn the_example_boots_under_try_as_another_user() {
    boots_under_try(NOBODY);
}

fn the_example_runs_etcd_from_an_image_with_events_elsewhere() {
    let lab = cluster::lab();
    cluster::import_image(&lab);
    lab.sh("ip address add 192.0.2.1/32 dev lo; ip address add 192.0.2.2/32 dev lo");
    lab.run(
        r#"
steps:
  pki: {uses: pki, with: {dir: /etc/srv/kubernetes, names: [192.0.2.2], server: "https://127.0.0.1:443"}}
  far:
    uses: etcd
    with: {binary: bin/etcd, data-dir: far, client-url: "https://192.0.2.2:4002", pki: "${{ steps.pki.dir }}"}
"#,
    )
    .ok();
    let pairs =
        ["bin-dir=$DIR/bin", "event-store=https://192.0.2.2:4002", "address=192.0.2.1", "port=443", "nodes=500"];
    let mut pairs = pairs.map(|pair| lab.fill(pair)).to_vec();
    pairs.push(format!("etcd-image={IMAGE}"));
    let run = run_example(&lab, &pairs).ok();
    assert_eq!(["disk", "etcd-events", "server"].map(|step| run.status(step)), ["skipped"; 3]);
    assert_eq!(lab.sh("podman ps --format '{{.Names}}'"), "bootwright-etcd");
    assert_events_go_to(&lab, "https://192.0.2.2:4002");
    let endpoint =
        format!("{KUBECTL} --server https://192.0.2.1 get endpointslice kubernetes -o jsonpath={{..addresses}}");
    assert_eq!(lab.sh(&endpoint), r#"["192.0.2.1"]"#);
    run_example(&lab, &pairs).unchanged();
}

fn flags_override_the_defaults_and_a_wrong_one_stops_nothing() {
    let lab = cluster::lab();
    let tokens = "-été, \"a\" 100%s $HOME.csv";
    lab.write(tokens, "sesame,alice,1,system:masters\n");
    let saved =
        format!("\u{feff}# Alice's\r\n--token-auth-file '$DIR/{tokens}' \\\r\n  --allow-privileged=false --v=1\r\n");
    lab.write("api-flags", lab.fill(&saved));
    lab.write("scheduler-flags", "--secure-port 10300\n");
    let plan = format!(
        "{SHORT_PLAN}      nodes: 1000
      apiserver: {{flag-files: [api-flags], flags: {{v: 2}}}}
      scheduler: {{flag-files: [scheduler-flags]}}"
    );
    lab.run(&plan).ok();
    let flags = arguments(&lab, "kube-apiserver");
    let has = |flag: &str| flags.iter().any(|given| given == flag);
    assert!(has("--allow-privileged=false") && has("--v=2") && has("--max-requests-inflight=1200"), "{flags:?}");
    assert!(!has("--allow-privileged=true") && !has("--v=1"), "{flags:?}");
    lab.sh("curl -sf --cacert k8s/pki/ca.crt --oauth2-bearer sesame https://127.0.0.1:6443/api/v1/secrets");
    lab.sh("curl -sf --cacert k8s/pki/ca.crt https://127.0.0.1:10300/readyz");

    let pids = processes(&lab, SERVICES);
    lab.write("api-flags", lab.fill(&format!("--token-auth-file='$DIR/{tokens}'\n--allow-privileged=false\n")));
    lab.run_again(&[]).unchanged();
    for (flag, reason) in [
        ("--enable-swagger-ui", "kube-apiserver refuses its flags: unknown flag: --enable-swagger-ui"),
        ("--token-auth-file=/srv/absent.csv", "needs /srv/absent.csv, which is missing"),
        ("--secure-port=443", "set `server: https://127.0.0.1:443` in the pki step"),
    ] {
        lab.sh(&format!("cp api-flags good; echo {flag} >api-flags"));
        lab.run_again(&[]).fails("control-plane", reason);
        lab.sh("mv good api-flags");
    }
    lab.sh("rm scheduler-flags");
    lab.run_again(&[]).fails("control-plane", "scheduler.flag-files: cannot read");
    assert_eq!(processes(&lab, SERVICES), pids);

    let others = processes(&lab, "etcd|kube-api.*|kube-contr.*");
    lab.write("scheduler-flags", "");
    lab.run_again(&[]).ok();
    lab.sh("curl -sf --cacert k8s/pki/ca.crt https://127.0.0.1:10259/readyz");
    assert_eq!(processes(&lab, "etcd|kube-api.*|kube-contr.*"), others);
}

fn the_daemons_see_only_what_their_flags_name() {
    let lab = cluster::lab();
    lab.sh("echo private | tee /etc/other other >extra; mkdir disk; mount -t tmpfs disk disk");
    lab.write("audit.yaml", "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, verbs: [create]}]");
    let provider = "{aesgcm: {keys: [{name: one, secret: MDEyMzQ1Njc4OWFiY2RlZg==}]}}";
    let head = "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration";
    lab.write("encryption.yaml", format!("{head}\nresources: [{{resources: [secrets], providers: [{provider}]}}]"));
    lab.run(&format!(
        "{SHORT_PLAN}      sandbox: {{read: [extra]}}
      apiserver:
        flags:
          audit-policy-file: $DIR/audit.yaml
          audit-log-path: $DIR/disk/audit/log
          encryption-provider-config: $DIR/encryption.yaml
          kubelet-certificate-authority: $DIR/k8s/pki/ca.crt
          etcd-prefix: /etc"
    ))
    .ok();
    for name in ["kube-apiserver", "kube-controller", "kube-scheduler"] {
        let paths = ["$DIR/extra", "$DIR/other", "/etc/other", "$DIR/data", "$DIR/k8s/pki/etcd/ca.key"];
        assert_eq!(paths.map(|path| sees(&lab, name, path)), [true, false, false, false, false], "{name}");
    }
    lab.sh("bin/kubectl --kubeconfig k8s/admin.conf create secret generic audited --from-literal key=value");
    wait_until("the audit log has it", || lab.read(&lab.fill("$DIR/disk/audit/log")).contains("audited"));
    lab.sh("grep -rqa k8s:enc:aesgcm:v1:one data");
    lab.run_again(&[]).unchanged();

    kill(&lab, "kube-.*");
    lab.sh("umount disk");
    lab.run_again(&[]).fails("control-plane", "which is not mounted");
    assert_eq!([lab.sh("ls -A disk"), processes(&lab, "kube-.*")], ["", ""]);
}

fn flags_that_no_longer_exist_are_named_before_any_change() {
    let lab = Lab::new();
    let check = |keys: &str| {
        lab.write_plan(&format!("steps: {{k8s: {{uses: control-plane, with: {{{keys}}}}}}}"));
        lab.bootwright(&["check", "plan.yaml"])
    };
    check("").ok();
    check("apiserver: {flags: {target-ram-mb: 6000}}")
        .refused("--target-ram-mb was removed in Kubernetes 1.24: set `nodes`");
    check("apiserver: {flags: {--basic-auth-file: users.csv}}")
        .refused("--basic-auth-file was removed in Kubernetes 1.19");
    check("scheduler: {flags: {master: '127.0.0.1:8080'}}").refused("--master names the plain HTTP port");
    check("apiserver: {flags: {audit-log-path: /audit.log}}").refused("would open all of / to writing");
    let utf16 = "\u{feff}--v=2".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (content, reason) in [(utf16, "is not UTF-8 text"), (b"-v 2\n".repeat(300_000), "the limit is 1 MiB")] {
        lab.write("mes réglages", content);
        let run =
            lab.run("steps: {k8s: {uses: control-plane, with: {pki: k8s, apiserver: {flag-files: [mes réglages]}}}}");
        run.fails("k8s", reason).fails("k8s", "mes réglages");
    }
    check("etcd: '127.0.0.1:2379'").refused("is not https://HOST:PORT");
}
