//! What is pruned, and above all what is not.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::site::*;
use crate::support::api_server::ApiServer;
use crate::support::{BOOTWRIGHT, Need, assert_contains};

cases! {
    [Need::Root, Need::Cluster]:
        the_last_manifest_of_a_kind_or_a_namespace_is_pruned_by_any_master,
        what_we_did_not_apply_is_never_deleted,
        an_object_replaced_during_the_pass_is_not_deleted,
        a_missing_unreadable_or_empty_directory_prunes_nothing,
        a_failure_holds_back_all_pruning,
        a_file_that_is_being_replaced_keeps_its_objects,
        kinds_that_hold_data_are_opt_in,
        steps_that_share_a_cluster_keep_to_their_own,
        a_pass_that_starts_over_counts_each_object_once,
        a_neighbours_write_to_the_inventory_is_kept_and_heeded_and_costs_no_apply,
        what_a_merged_write_lists_is_not_pruned,
        a_shared_namespace_does_not_make_two_plans_one,
        a_blank_file_keeps_its_objects_and_their_namespace_through_a_move,
        a_copy_restored_in_place_of_a_refused_manifest_is_not_deleted,
        an_addon_that_becomes_an_admission_control_is_not_pruned,
        what_a_killed_run_applied_is_pruned_later,
        what_a_killed_run_recreated_is_pruned_later;
}

fn the_last_manifest_of_a_kind_or_a_namespace_is_pruned_by_any_master() {
    let site = with_two_maps("last");
    let elsewhere = object("v1", "ConfigMap", &format!("name: last, namespace: kube-public, {RECONCILE}"), "");
    let role = reconciled("rbac.authorization.k8s.io/v1", "ClusterRole", "'last:a b?'", "");
    site.write("addons/more.yaml", elsewhere + &role);
    site.pass("", &[("created", 2)]);

    site.sh("rm -r state addons/more.yaml; mv addons/b.yaml addons/renamed.yaml");
    assert_contains(&site.pass("", &[("pruned", 2)]).stderr, "pruned ClusterRole last:a b?");
    assert!(!site.has("/api/v1/namespaces/kube-public/configmaps/last"));
    assert!(!site.has("/apis/rbac.authorization.k8s.io/v1/clusterroles/last:a%20b%3F"));
    assert_eq!(site.config_maps(), ["a", "b"]);
    site.quiet_pass("");
}

fn what_we_did_not_apply_is_never_deleted() {
    let site = with_two_maps("foreign");
    site.write("addons/c.yaml", config_map("c", ""));
    site.pass("", &[("created", 1)]);
    site.write("labelled.yaml", config_map("labelled", ""));
    site.kubectl("apply -f $NAME/labelled.yaml");
    // Copies with all of our metadata, one of them under the very name.
    let mut copy = site.get("configmaps/b");
    copy["metadata"]["resourceVersion"].take();
    site.write("copies/b.json", copy.to_string());
    copy["metadata"]["name"] = "copy".into();
    site.write("copies/copy.json", copy.to_string());
    site.kubectl("delete configmap b");
    site.kubectl("create -f $NAME/copies");

    site.sh("rm addons/b.yaml; sed -i s/Reconcile/EnsureExists/ addons/c.yaml");
    assert_contains(&site.pass("", &[]).stderr, "foreign/b is not in the files, and is left alone from now on");
    site.sh("rm addons/c.yaml");
    site.quiet_pass("");
    assert_eq!(site.config_maps(), ["a", "b", "c", "copy", "labelled"]);
}

fn an_object_replaced_during_the_pass_is_not_deleted() {
    let site = with_two_maps("race");
    site.sh("rm addons/b.yaml");
    let name = site.name.clone();
    let server = site.server.clone();
    site.relay(move |request| {
        if request.method == "DELETE" {
            server.kubectl(&format!("-n {name} delete configmap b"));
            server.kubectl(&format!("-n {name} create configmap b"));
        }
        true
    });
    site.pass("", &[]);
    assert!(site.writes().iter().any(|write| write.starts_with("delete ")));
    assert_eq!(site.config_maps(), ["a", "b"]);
}

fn a_missing_unreadable_or_empty_directory_prunes_nothing() {
    let site = with_two_maps("missing");
    site.sh("mv addons away");
    site.failing_pass("prune-when-empty: true", "/addons does not exist");

    site.sh("mkdir addons; cp away/a.yaml addons; ln -s ../nowhere addons/b.yaml");
    site.failing_pass("", "/addons/b.yaml");

    // Root reads anything, so these are run by another user.
    site.sh("rm addons/b.yaml; mkdir -m 700 addons/sub; cp away/b.yaml addons/sub; install -d -o nobody theirs");
    for unreadable in ["addons/sub", "addons"] {
        site.sh(&format!("chmod 700 {unreadable}"));
        let run = "setpriv --reuid=nobody --regid=nogroup --clear-groups";
        let log = site.sh(&format!("! {run} {BOOTWRIGHT} run --state-dir=theirs plan.yaml 2>&1"));
        assert_contains(&log.to_lowercase(), "permission denied");
        assert_contains(&log, &format!("/{unreadable}:"));
    }

    site.sh("rm -r addons/*; echo notes >addons/README");
    assert_contains(&site.pass("", &[("kept", 2)]).stderr, "holds no object at all");
    assert_eq!(site.config_maps(), ["a", "b"]);
    site.pass("prune-when-empty: true", &[("pruned", 2)]);
    assert_eq!(site.config_maps(), [""; 0]);
}

fn a_failure_holds_back_all_pruning() {
    let site = with_two_maps("held");
    site.sh("rm addons/b.yaml");
    for (moved, reason) in [
        (config_map("b", "").replace("}}", ""), "/addons/moved.yaml:"),
        (config_map("b", "").replace("ConfigMap", "Configmap"), "the server has no kind Configmap"),
        (config_map("b_2", ""), "is invalid"),
    ] {
        site.write("addons/moved.yaml", moved);
        let run = site.failing_pass("", reason);
        assert_contains(&run.stderr, "held/b is not in the files, and is kept: nothing is pruned until");
        assert_eq!(site.config_maps(), ["a", "b"]);
    }
    site.write("addons/moved.yaml", config_map("b-2", ""));
    site.pass("", &[("created", 1), ("pruned", 1)]);
}

fn a_file_that_is_being_replaced_keeps_its_objects() {
    let site = with_two_maps("replaced");
    let before = site.get("configmaps/b");
    site.write("addons/b.yaml", "");
    assert_contains(&site.pass("", &[("kept", 1)]).stderr, "/addons/b.yaml is now a blank file");

    // The file is back just after the pass has found it gone.
    site.sh("rm addons/b.yaml");
    let server = site.server.clone();
    site.relay(move |request| {
        if request.path.ends_with("/configmaps/b") {
            server.lab.write("replaced/addons/b.yaml", config_map("b", ""));
        }
        true
    });
    site.pass("", &[]);
    assert_eq!(site.get("configmaps/b"), before);
}

fn kinds_that_hold_data_are_opt_in() {
    let site = with_two_maps("data");
    let volume = "spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /v}}";
    let claim = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";
    let holders = [
        reconciled("v1", "Namespace", "data-own", ""),
        reconciled("v1", "PersistentVolume", "data", volume),
        reconciled("v1", "PersistentVolumeClaim", "data", claim),
        widget_definition(),
    ];
    site.write("addons/holders.yaml", holders.concat());
    site.write(
        "addons/widget.yaml",
        object("data.test/v1", "Widget", &format!("name: w, namespace: data-own, {RECONCILE}"), ""),
    );
    site.pass("", &[("created", 5)]);
    let definition = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.data.test";
    let paths =
        ["/api/v1/namespaces/data-own", definition, "/api/v1/persistentvolumes/data", "persistentvolumeclaims/data"];
    let existing = || paths.map(|path| site.has(path));

    site.sh("rm addons/holders.yaml");
    let run = site.pass("", &[("kept", 4)]);
    assert_contains(&run.stderr, "Namespace data-own is not in the files, and is kept: deleting it destroys data");
    assert_eq!(existing(), [true; 4]);

    let all = "prune-also: Namespace CustomResourceDefinition core/v1/PersistentVolume core/PersistentVolumeClaim";
    assert_contains(&site.pass(all, &[("pruned", 2), ("kept", 2)]).stderr, "Widget data-own/w would go with it");
    assert_eq!(existing(), [true, true, false, false]);

    site.sh("rm addons/widget.yaml addons/b.yaml");
    site.pass("prune-only: data.test/v1/Widget other.test/ConfigMap", &[("pruned", 1), ("kept", 3)]);
    site.pass(all, &[("pruned", 3)]);
    assert_eq!(existing(), [false; 4]);
    site.run("prune-only: configmaps").refused("`configmaps` is not a kind");
}

fn steps_that_share_a_cluster_keep_to_their_own() {
    let site = with_two_maps("shared");
    site.write("other/c.yaml", config_map("c", ""));
    assert_contains(
        &site.pass("path: other", &[("created", 1)]).stderr,
        "/addons, with namespace shared, is not pruned",
    );

    site.sh("cp addons/b.yaml other");
    site.pass("path: other", &[]);
    site.sh("rm addons/b.yaml");
    assert_contains(&site.pass("", &[]).stderr, "it was applied from another directory too");
    assert_eq!(site.config_maps(), ["a", "b", "c"]);

    site.sh("mv other moved; rm moved/b.yaml");
    site.pass("path: moved", &[("pruned", 1)]);
    assert_eq!(site.config_maps(), ["a", "c"]);
}

/// With an inventory that no other case writes.
fn alone(name: &str) -> Site {
    let server = ApiServer::start();
    server.create_default_service_account();
    Site::on(Arc::new(server), name)
}

/// The server takes a second apply of a claim, in another second, for a change.
fn a_pass_that_starts_over_counts_each_object_once() {
    let site = alone("over");
    let claim = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";
    site.write("addons/claim.yaml", reconciled("v1", "PersistentVolumeClaim", "over", claim));
    let (server, applies) = (site.server.clone(), AtomicUsize::new(0));
    site.relay(move |request| {
        if request.method == "PATCH" && applies.fetch_add(1, Ordering::Relaxed) == 0 {
            let emptied = r#"{"data":{"inventory.json":"{\"version\":1,\"sets\":[]}"}}"#;
            server.kubectl(&format!("-n kube-system patch configmap bootwright-addons -p {emptied}"));
        } else if request.method == "PATCH" {
            std::thread::sleep(std::time::Duration::from_secs(1));
        }
        true
    });
    site.pass("", &[("created", 1)]);
    assert!(site.writes().iter().filter(|write| write.contains("persistentvolumeclaims")).count() >= 2);
}

fn a_neighbours_write_to_the_inventory_is_kept_and_heeded_and_costs_no_apply() {
    let site = with_two_maps("neighbour");
    site.write("addons/c.yaml", config_map("c", ""));
    site.write("other/d.yaml", config_map("d", ""));
    site.write_plan("path: other, kubeconfig: direct", "");
    site.sh("sed 's/^  neighbour:/  other:/' plan.yaml >other.yaml; cp kubeconfig direct; mv addons/b.yaml other");
    let run_other = format!("cd neighbour; {BOOTWRIGHT} run --state-dir=other-state other.yaml");
    let (server, applies, run) = (site.server.clone(), AtomicUsize::new(0), run_other.clone());
    site.relay(move |request| {
        if request.method == "PATCH" && applies.fetch_add(1, Ordering::Relaxed) == 0 {
            server.lab.sh(&run);
        }
        true
    });
    site.pass("", &[("created", 1)]);
    assert_eq!(site.writes().iter().filter(|write| write.contains("/configmaps/c?")).count(), 1);
    assert_eq!(site.config_maps(), ["a", "b", "c", "d"]);

    site.sh("rm other/d.yaml");
    site.lab().sh(&run_other);
    assert_eq!(site.config_maps(), ["a", "b", "c"]);
}

/// The neighbour comes before the first save, which then merges, and so is the last write that the pass sees.
fn what_a_merged_write_lists_is_not_pruned() {
    let site = alone("merged");
    site.write("addons/a.yaml", config_map("a", ""));
    site.write("addons/b.yaml", config_map("b", ""));
    site.pass("", &[("created", 2)]);
    site.write("addons/c.yaml", config_map("c", ""));
    site.write_plan("path: other, kubeconfig: direct", "");
    site.sh(
        "sed 's/^  merged:/  other:/' plan.yaml >other.yaml; cp kubeconfig direct; mkdir other; mv addons/b.yaml other",
    );
    let (server, saves) = (site.server.clone(), AtomicUsize::new(0));
    site.relay(move |request| {
        if request.method == "PUT" && saves.fetch_add(1, Ordering::Relaxed) == 0 {
            server.lab.sh(&format!("cd merged; {BOOTWRIGHT} run --state-dir=other-state other.yaml"));
        }
        true
    });
    assert_contains(&site.pass("", &[("created", 1)]).stderr, "it was applied from another directory too");
    assert_eq!(site.config_maps(), ["a", "b", "c"]);
}

fn a_shared_namespace_does_not_make_two_plans_one() {
    let site = with_two_maps("common");
    let namespace = reconciled("v1", "Namespace", "common-own", "");
    site.sh("rm addons/b.yaml");
    site.write("addons/namespace.yaml", &namespace);
    site.pass("", &[("created", 1), ("pruned", 1)]);

    site.write("other/all.yaml", namespace + &config_map("c", ""));
    site.pass("path: other", &[("created", 1)]);
    assert_eq!(site.config_maps(), ["a", "c"]);
}

fn a_blank_file_keeps_its_objects_and_their_namespace_through_a_move() {
    let site = with_two_maps("blank");
    site.write("addons/namespace.yaml", reconciled("v1", "Namespace", "blank-own", ""));
    site.write("addons/c.yaml", object("v1", "ConfigMap", &format!("name: c, namespace: blank-own, {RECONCILE}"), ""));
    site.pass("", &[("created", 2)]);

    site.sh("mv addons moved; rm moved/namespace.yaml; : >moved/c.yaml");
    let run = site.pass("path: moved, prune-also: Namespace", &[("kept", 2)]);
    assert_contains(&run.stderr, "/moved/c.yaml is now a blank file");
    assert_contains(&run.stderr, "ConfigMap blank-own/c would go with it");
    assert!(site.has("/api/v1/namespaces/blank-own/configmaps/c"));
}

fn a_copy_restored_in_place_of_a_refused_manifest_is_not_deleted() {
    let site = with_two_maps("restored");
    site.write("addons/c.yaml", reconciled("v1", "ConfigMap", "c", "data: {'no key': x}"));
    site.failing_pass("", "is invalid");

    let mut copy = site.get("configmaps/b");
    copy["metadata"]["resourceVersion"].take();
    copy["metadata"]["name"] = "c".into();
    site.write("backup.json", copy.to_string());
    site.kubectl("create -f $NAME/backup.json");
    site.sh("rm addons/c.yaml");
    site.pass("", &[]);
    assert_eq!(site.config_maps(), ["a", "b", "c"]);
}

fn an_addon_that_becomes_an_admission_control_is_not_pruned() {
    let site = with_two_maps("promoted");
    site.sh("rm addons/b.yaml");
    site.write("controls/b.yaml", "{kind: ");
    site.failing_pass("admission-controls: controls", "/controls/b.yaml:");
    assert_eq!(site.config_maps(), ["a", "b"]);

    site.write(
        "controls/b.yaml",
        object("v1", "ConfigMap", &format!("name: b, namespace: $NAME, {RECONCILE}"), "data: {}"),
    );
    assert_contains(
        &site.pass("admission-controls: controls", &[]).stderr,
        "it was applied from another directory too",
    );
    assert_eq!(site.config_maps(), ["a", "b"]);
}

/// A run that is killed at the first request after its apply number `applies`.
pub fn kill_after(site: &Site, with: &str, applies: usize) {
    let (server, name, sent) = (site.server.clone(), site.name.clone(), AtomicUsize::new(0));
    let direct = site.sh("cat kubeconfig");
    site.relay(move |request| {
        let is_too_late = sent.fetch_add(usize::from(request.method == "PATCH"), Ordering::Relaxed) >= applies;
        if is_too_late {
            server.lab.sh(&format!("kill -9 $(cat {name}/pid)"));
        }
        !is_too_late
    });
    assert_ne!(site.run(with).code, Some(0));
    site.write("kubeconfig", direct);
}

fn what_a_killed_run_applied_is_pruned_later() {
    let site = with_two_maps("killed");
    site.write("addons/c.yaml", config_map("c", ""));
    kill_after(&site, "", 1);
    assert_eq!(site.config_maps(), ["a", "b", "c"]);

    site.sh("rm addons/c.yaml");
    site.pass("", &[("pruned", 1)]);
}

fn what_a_killed_run_recreated_is_pruned_later() {
    let site = with_two_maps("remade");
    let frozen = |value: &str| reconciled("v1", "ConfigMap", "b", &format!("immutable: true, data: {{a: {value}}}"));
    site.write("addons/b.yaml", frozen("old"));
    site.pass("", &[("configured", 1)]);
    site.write("addons/b.yaml", frozen("new"));
    kill_after(&site, "recreate: ConfigMap", 2);
    assert_eq!(site.get("configmaps/b")["data"]["a"], "new");

    site.sh("rm addons/b.yaml");
    site.pass("", &[("pruned", 1)]);
}
