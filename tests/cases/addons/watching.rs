//! The loop, and what goes wrong with a whole cluster.

use std::sync::Arc;

use super::site::*;
use crate::support::api_server::ApiServer;
use crate::support::{Need, Run, assert_contains, wait_until};

cases! {
    [Need::Root, Need::Cluster]:
        a_changed_file_starts_a_pass_and_a_failed_pass_ends_nothing,
        memory_is_flat_over_a_thousand_passes,
        a_cluster_is_followed_from_its_start_through_its_outages;
}

fn a_changed_file_starts_a_pass_and_a_failed_pass_ends_nothing() {
    let site = Site::new("watch");
    site.write("addons/a.yaml", config_map("a", "v: one"));
    site.write_plan("", "every: 1h, watch: [addons]");
    let watch = site.start(&mut site.command(&["--watch", "plan.yaml"]));
    watch.says("created ConfigMap watch/a");
    site.write("addons/a.yaml", "{");
    watch.says("/addons/a.yaml:1: EOF");
    site.write("addons/a.yaml", config_map("a", "v: two"));
    watch.says("configured ConfigMap watch/a");
    site.write("addons/new/b.yaml", config_map("b", ""));
    watch.says("created ConfigMap watch/b");
    site.sh("rm -r addons/new");
    watch.says("pruned ConfigMap watch/b");
    assert_eq!(site.get("configmaps/a")["data"]["v"], "two");
}

fn memory_is_flat_over_a_thousand_passes() {
    let site = Site::new("memory");
    site.write("addons/a.yaml", config_map("a", "") + &object("v1", "ConfigMap", "name: unlabelled", ""));
    site.write_plan("", "every: 1ms");
    let watch = site.start(&mut site.command(&["--watch", "--verbose", "plan.yaml"]));
    let kib_after = |passes: usize| {
        wait_until("a hundred more passes", || watch.log().matches("unchanged in").count() >= passes);
        site.sh("awk '/RssAnon/ {print $2}' /proc/$(cat pid)/status").parse::<u64>().unwrap()
    };
    // A pass may be under way at any one reading, so the least of several counts.
    let readings: Vec<u64> = (1..=11).map(|hundreds| kib_after(hundreds * 100)).collect();
    let (early, late) = (readings[..3].iter().min().unwrap(), readings[8..].iter().min().unwrap());
    assert!(*late < early + 2048, "{readings:?}");
    assert_eq!(watch.log().matches("ignored 1 of").count(), 1);
}

/// These need a server of their own, which is slow to start, so they are one case.
fn a_cluster_is_followed_from_its_start_through_its_outages() {
    let site = Site::on(Arc::new(ApiServer::start()), "outage");
    site.write("addons/a.yaml", config_map("a", ""));
    waits_for_the_service_account_and_not_for_a_token(&site);
    survives_a_restart_of_the_server(&site);
    a_webhook_and_an_api_service_with_no_pods_block_nothing_else(&site);
    a_damaged_inventory_prunes_nothing(&site);
}

fn waits_for_the_service_account_and_not_for_a_token(site: &Site) {
    site.write("namespace.yaml", object("v1", "Namespace", "name: first", ""));
    site.write_plan("namespace-file: namespace.yaml", "");
    let mut run = site.start(&mut site.command(&["plan.yaml"]));
    run.says("created Namespace first");
    run.says("waiting for ServiceAccount kube-system/default");
    assert_eq!(site.config_maps(), [""; 0]);
    site.server.create_default_service_account();
    run.succeeds();
    assert!(site.get("/api/v1/namespaces/kube-system/serviceaccounts/default")["secrets"].is_null());
    assert_eq!(site.config_maps(), ["a"]);
}

fn survives_a_restart_of_the_server(site: &Site) {
    site.write_plan("", "every: 100ms");
    let watch = site.start(&mut site.command(&["--watch", "plan.yaml"]));
    watch.says("unchanged in");
    site.server.kill();
    site.write("addons/b.yaml", config_map("b", ""));
    site.server.serve();
    watch.says("created ConfigMap outage/b");
    site.kubectl("delete configmap a");
    watch.says("created ConfigMap outage/a");
    assert!(!watch.log().contains("pruned"));
}

fn a_webhook_and_an_api_service_with_no_pods_block_nothing_else(site: &Site) {
    let service = "{name: absent, namespace: outage}";
    let webhook = format!(
        "webhooks: [{{name: no.pods.test, clientConfig: {{service: {service}}}, sideEffects: None, admissionReviewVersions: [v1], \
         rules: [{{apiGroups: [''], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}}]}}]"
    );
    let api = format!(
        "spec: {{group: pods.test, version: v1, service: {service}, groupPriorityMinimum: 1, versionPriority: 1}}"
    );
    site.write("addons/0-api.yaml", reconciled("apiregistration.k8s.io/v1", "APIService", "v1.pods.test", &api));
    site.write(
        "addons/0-webhook.yaml",
        reconciled("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "w", &webhook),
    );
    site.write("addons/c.yaml", config_map("c", ""));
    let before = site.writes().len();
    site.pass("", &[("created", 3)]);
    let applies: Vec<String> =
        site.writes().split_off(before).into_iter().filter(|write| write.starts_with("patch")).collect();
    assert_contains(&applies[0], "/configmaps/c?");

    // Now the webhook blocks the inventory too. What it does not cover is still applied.
    let probe = ["create", "configmap", "probe", "--dry-run=server"];
    wait_until("the webhook is in force", || Run::of(site.server.kubectl_command().args(probe)).code != Some(0));
    site.write("addons/d.yaml", config_map("d", "") + &reconciled("v1", "Secret", "s", ""));
    site.sh("rm addons/0-webhook.yaml addons/c.yaml");
    let run = site.failing_pass("", "ConfigMap outage/d: Internal error occurred: failed calling webhook");
    assert_contains(&run.stderr, "pruned ValidatingWebhookConfiguration w");
    assert!(site.has("secrets/s") && site.has("configmaps/c"));
    site.pass("", &[("created", 1), ("pruned", 1)]);
}

fn a_damaged_inventory_prunes_nothing(site: &Site) {
    site.sh("rm addons/d.yaml");
    site.kubectl(r#"-n kube-system patch configmap bootwright-addons -p {"data":{"inventory.json":"{"}}"#);
    site.failing_pass("", "ConfigMap kube-system/bootwright-addons, is damaged");
    site.kubectl("-n kube-system delete configmap bootwright-addons");
    site.pass("", &[]);
    assert_eq!(site.config_maps(), ["a", "b", "d"]);
}
