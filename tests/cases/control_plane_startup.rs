//! Flag conflicts, RBAC bindings and restarts of the `control-plane` step, with the real Kubernetes.

use crate::support::cluster::{self, SHORT_PLAN, arguments, kill, processes};
use crate::support::{BOOTABLE, Lab, LoopDevice, Need, Run, assert_contains, repository, tools, wait_until};

cases! {
    [Need::Root, Need::Cluster]:
        conflicting_defaults_are_dropped_and_kubelet_client_has_least_privilege,
        component_is_restarted_during_startup_unless_its_flags_are_invalid,
        api_server_that_fails_to_start_is_rolled_back;
    [Need::Root, Need::Cluster, BOOTABLE]:
        example_runs_beside_etcd_package_and_never_without_its_disk;
}

const KUBECTL: &str = "bin/kubectl --kubeconfig k8s/admin.conf";

fn has_flag(lab: &Lab, process: &str, prefix: &str) -> bool {
    arguments(lab, process).iter().any(|argument| argument.starts_with(prefix))
}

fn conflicting_defaults_are_dropped_and_kubelet_client_has_least_privilege() {
    let lab = cluster::lab();
    lab.write(
        "authorization.yaml",
        "apiVersion: apiserver.config.k8s.io/v1\nkind: AuthorizationConfiguration\n\
         authorizers: [{type: Node, name: node}, {type: RBAC, name: rbac}]",
    );
    let plan = format!(
        "vars: {{unset: null}}{SHORT_PLAN}      events-etcd: ${{{{ steps.etcd.url }}}}
      apiserver:
        flags:
          authorization-config: $DIR/authorization.yaml
          disable-admission-plugins: NodeRestriction
          etcd-servers-overrides: apps/deployments#https://127.0.0.1:2379
          allow-privileged: null
          secure-port: null
          service-cluster-ip-range: ${{{{ vars.unset }}}}
      controller-manager:
        flags:
          cluster-signing-kubelet-serving-cert-file: $DIR/k8s/pki/front-proxy-ca.crt
          cluster-signing-kubelet-serving-key-file: $DIR/k8s/pki/front-proxy-ca.key"
    );
    lab.run(&plan).ok();
    for flag in ["--authorization-mode", "--enable-admission-plugins", "--allow-privileged", "--secure-port"] {
        assert!(!has_flag(&lab, "kube-apiserver", flag), "{flag}");
    }
    for flag in ["--service-cluster-ip-range=10.96.", "--etcd-servers-overrides=/events#https://127.0.0.1:2379,apps/"] {
        assert!(has_flag(&lab, "kube-apiserver", flag), "{flag}");
    }
    assert!(has_flag(
        &lab,
        "kube-controller",
        &lab.fill("--cluster-signing-kubelet-client-key-file=$DIR/k8s/pki/ca.key")
    ));

    let is_allowed = |request: &str| {
        let identity =
            "--client-certificate $client.crt --client-key $client.key --certificate-authority k8s/pki/ca.crt";
        let kubectl = format!("bin/kubectl --kubeconfig /dev/null --server https://127.0.0.1:6443 {identity}");
        lab.sh(&format!("client=k8s/pki/apiserver-kubelet-client; {kubectl} auth can-i {request} || true")) == "yes"
    };
    let proxy_request = "create nodes --subresource proxy";
    wait_until("the kubelet client is authorized", || is_allowed(proxy_request));
    assert!(!is_allowed("get secrets"));
    // As in a cluster that version 0.1.0 created.
    lab.sh(&format!("{KUBECTL} delete clusterrolebinding kubeadm:apiserver-kubelet-client"));
    wait_until("the kubelet client is unauthorized", || !is_allowed(proxy_request));
    assert_contains(&lab.run_again(&[]).ok().stderr, "bound kube-apiserver-kubelet-client to system:kubelet-api-admin");
    wait_until("the kubelet client is authorized again", || is_allowed(proxy_request));

    // No external signer is available, so only the command line is checked.
    lab.write_plan(&plan.replace("secure-port: null", "service-account-signing-endpoint: $DIR/signer.sock"));
    let preview = lab.run_again(&["--dry-run"]).stdout;
    assert_contains(&preview, "--service-account-signing-endpoint=");
    assert!(!preview.contains("--service-account-key-file") && !preview.contains("--service-account-signing-key-file"));
}

fn component_is_restarted_during_startup_unless_its_flags_are_invalid() {
    let lab = cluster::lab();
    lab.sh("mkdir wrapped; ln -s $DIR/bin/kube-{apiserver,scheduler} wrapped");
    // More exits than an unclassified cause is allowed.
    let wrapper = "#!/bin/sh
        echo >>$DIR/starts
        [ $(wc -l <$DIR/starts) -gt 4 ] && exec $DIR/bin/kube-controller-manager \"$@\"
        echo 'F0109 13:00:00 client_builder.go:174] etcdserver: rpc not supported for learner'; exit 255";
    lab.write("wrapped/kube-controller-manager", lab.fill(wrapper));
    lab.sh("chmod +x wrapped/kube-controller-manager");
    let plan = SHORT_PLAN.replace("bin-dir: bin", "bin-dir: wrapped") + "      sandbox: {unconfined: true}\n";
    lab.run(&plan).ok();
    assert_eq!(lab.read("starts").len(), 5);

    // With an external CA, the controller manager runs without its signers.
    lab.sh("rm k8s/pki/ca.key");
    lab.run_again(&[]).ok();
    assert!(!has_flag(&lab, "kube-controller", "--cluster-signing"));

    // The flag parses, and is rejected only at the start.
    let run = lab.run(&format!("{plan}      scheduler: {{flags: {{leader-elect-resource-lock: bogus}}}}"));
    let run = run.fails("control-plane", "the service kube-scheduler has exited").fails("control-plane", "bogus");
    assert!(!run.error("control-plane").contains("timed out"));
}

fn api_server_that_fails_to_start_is_rolled_back() {
    let lab = cluster::lab();
    lab.run(SHORT_PLAN).ok();
    let working_arguments = arguments(&lab, "kube-apiserver");
    let run = lab.run(&format!("{SHORT_PLAN}      apiserver: {{flags: {{authorization-mode: Bogus}}}}"));
    run.fails("control-plane", "Bogus");
    wait_until("the last working API server is ready", || {
        lab.sh(&format!("{KUBECTL} get --raw /readyz || true")) == "ok"
    });
    assert_eq!(arguments(&lab, "kube-apiserver"), working_arguments);
}

fn example_runs_beside_etcd_package_and_never_without_its_disk() {
    let mut lab = Lab::booted();
    let bin_directory = tools().join("bin");
    let bin_directory = bin_directory.display();
    lab.write("/etc/hosts", "127.0.0.1 localhost\n");
    // The account, unit and ports of Debian's etcd-server.
    lab.write(
        "/usr/lib/systemd/system/etcd.service",
        "[Service]\nType=notify\nUser=etcd\nEnvironment=ETCD_DATA_DIR=/var/lib/etcd/default\nExecStart=/usr/bin/etcd\n\
         [Install]\nWantedBy=multi-user.target\n",
    );
    lab.sh(&format!(
        "cp {bin_directory}/etcd /usr/bin; useradd --system --create-home --home /var/lib/etcd etcd
         systemctl enable --now etcd"
    ));
    let get_packaged_pid = || lab.sh("systemctl show --value -p MainPID etcd");
    let packaged_pid = get_packaged_pid();
    let disk = LoopDevice::attach(&lab, 512);
    let run_example = || {
        let vars = [format!("--var=device={}", disk.node), format!("--var=bin-dir={bin_directory}")];
        Run::of(lab.run_command(repository().join("examples/control-plane/plan.yaml")).args(vars))
    };
    assert_eq!(run_example().ok().output("etcd", "url"), "https://127.0.0.1:12379");
    run_example().unchanged();
    assert_eq!(get_packaged_pid(), packaged_pid);

    // An API server takes long to stop.
    kill(&lab, "kube-.*");
    lab.sh("systemctl stop 'kube-*'");
    lab.shut_down();
    lab.boot();
    lab.await_boot();
    for service in ["etcd-bootwright", "etcd-events", "kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
        assert_contains(&lab.sh(&format!("systemctl start {service} 2>&1 || true")), "Assertion failed");
    }
    assert_eq!(processes(&lab, "kube-.*"), "");
}
