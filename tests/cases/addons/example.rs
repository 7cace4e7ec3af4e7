//! `examples/addon-manager`, driven by the script's environment variables.

use std::process::Command;

use super::site::*;
use crate::support::{Need, Run, assert_contains, repository, wait_until};

cases! {
    [Need::Root, Need::Cluster]:
        the_loop_follows_the_lease_and_is_quiet,
        the_prune_lists_and_each_way_in_are_honoured;
}

fn manager(site: &Site, flag: &str, variables: &[(&str, &str)]) -> Command {
    let plan = repository().join("examples/addon-manager/plan.yaml");
    let mut command = site.command(&[flag, plan.to_str().unwrap(), &site.fill("--var=service-account=$DIR/$NAME/pod")]);
    // Nothing of the environment may point it at another cluster.
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    let defaults = [("HOME", "$DIR/$NAME"), ("ADDON_PATH", "$DIR/$NAME/addons")];
    command.envs(defaults.iter().chain(variables).map(|(name, value)| (name, site.fill(value))));
    command
}

fn in_site(kind: &str, name: &str) -> String {
    object("v1", kind, &format!("name: {name}, namespace: $NAME, {RECONCILE}"), "")
}

fn the_loop_follows_the_lease_and_is_quiet() {
    let site = Site::new("lease");
    let hold = |holder: &str| {
        let spec = format!("spec: {{holderIdentity: {holder}}}");
        site.write("lease.yaml", object("coordination.k8s.io/v1", "Lease", "name: kube-controller-manager", &spec));
        site.kubectl("-n kube-system apply --server-side -f $NAME/lease.yaml");
    };
    site.write("addons/a.yaml", in_site("ConfigMap", "a"));
    let variables =
        [("KUBECONFIG", "$DIR/lease/kubeconfig"), ("TEST_ADDON_CHECK_INTERVAL_SEC", "1"), ("HOSTNAME", "master-1")];
    let watch = site.start(&mut manager(&site, "--watch", &variables));
    watch.says("no controller manager holds the Lease");
    hold("master-10_0c5e");
    watch.says("this is master-1, and master-10_0c5e holds the Lease");
    assert_eq!(site.writes(), [""; 0]);

    hold("master-1_77ab");
    watch.says("created ConfigMap lease/a");
    let lines = watch.log().lines().count();
    for round in 2..=3 {
        site.kubectl("delete configmap a");
        wait_until("it is back", || watch.log().matches("created ConfigMap lease/a").count() == round);
    }
    let is_news = |line: &&str| !line.contains("is not pruned from here");
    assert_eq!(watch.log().lines().skip(lines).filter(is_news).count(), 2);
}

fn the_prune_lists_and_each_way_in_are_honoured() {
    let site = Site::new("drop-in");
    let run = |variables: &[(&str, &str)]| {
        Run::of(manager(&site, "--json", variables).env("ADDON_MANAGER_LEADER_ELECTION", "false"))
    };
    site.write("addons/a.yaml", in_site("ConfigMap", "a"));
    let namespace = reconciled("v1", "Namespace", "drop-in-own", "");
    site.write("addons/more.yaml", in_site("ConfigMap", "b") + &in_site("Secret", "s") + &namespace);
    run(&[]).fails("addons", &site.fill("there is no kubeconfig at $DIR/drop-in/.kube/config"));

    site.write("pod/token", site.service_account_token());
    site.sh("cp ../ca.crt pod");
    let pod = run(&[("KUBERNETES_SERVICE_HOST", "127.0.0.1"), ("KUBERNETES_SERVICE_PORT", "6443"), ("KUBECONFIG", "")]);
    assert_eq!(pod.ok().output("addons", "created"), 4);

    site.sh("rm addons/more.yaml");
    assert_contains(&run(&[("KUBECTL_OPTS", "--server=127.0.0.1:8080")]).exits(2).stderr, "cannot use --server");
    run(&[
        ("KUBECTL_OPTS", "--kubeconfig=$DIR/drop-in/kubeconfig --context lab"),
        ("KUBECTL_PRUNE_WHITELIST_OVERRIDE", "core/v1/Secret apps/v1/Deployment"),
    ])
    .ok();
    let existing = || ["secrets/s", "configmaps/b", "/api/v1/namespaces/drop-in-own"].map(|path| site.has(path));
    assert_eq!(existing(), [false, true, true]);

    site.sh("install -D kubeconfig .kube/config");
    run(&[("KUBECTL_PRUNE_WHITELIST_OVERRIDE", ""), ("KUBECTL_EXTRA_PRUNE_WHITELIST", "core/v1/Namespace")]).ok();
    assert_eq!(existing(), [false; 3]);
}
