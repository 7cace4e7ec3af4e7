//! Directories with other tools' files in them, and clusters with other tools' objects.

use serde_json::json;

use super::pruning::kill_after;
use super::site::*;
use crate::support::{Need, Run, assert_contains};

cases! {
    [Need::Root, Need::Cluster]:
        commas_in_strings_do_not_count_against_limits,
        editor_and_tool_files_are_ignored,
        config_map_volume_is_read_through_its_links,
        immutable_field_errors_are_recognized,
        field_shared_with_installer_is_removed_with_manifest_field,
        manifest_that_conflicts_with_former_apply_is_adopted,
        second_plan_with_same_step_name_prunes_nothing_of_first,
        copy_restored_after_killed_first_apply_is_not_pruned;
}

fn commas_in_strings_do_not_count_against_limits() {
    let site = Site::new("commas");
    let text = "[{a:1,".repeat(70_000);
    let block = format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: block\ndata:\n  a: |-\n    {text}\n");
    let json = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "json"}, "data": {"a": text}});
    site.write("addons/block.yaml", block);
    site.write("addons/json.json", json.to_string());
    site.write("addons/quoted.yaml", config_map("quoted", &format!("a: '{text}'")));
    site.pass("default-mode: Reconcile", &[("created", 3)]);
    for name in ["block", "json", "quoted"] {
        assert!(site.get(&format!("configmaps/{name}"))["data"]["a"] == text, "{name}");
    }
}

fn editor_and_tool_files_are_ignored() {
    let site = with_two_maps("editors");
    site.write("addons/._a.yaml", "\0\u{5}\u{16}\u{7}\0\u{2}\0\0Mac OS X");
    site.write("addons/.vscode/settings.json", "{\"editor.tabSize\": 2}");
    site.write("addons/.gitlab-ci.yml", "stages: [deploy]");
    site.write("addons/.hidden.yaml", config_map("hidden", ""));
    site.sh("cd addons; ln -s me@host.1234:1 '.#a.yaml'; mkdir .history; cp b.yaml b.yaml~; mv b.yaml .history");
    site.pass("", &[("created", 1), ("pruned", 1)]);
    assert_eq!(site.config_maps(), ["a", "hidden"]);

    site.write("addons/.hidden.yaml", "truncated");
    site.pass("", &[("kept", 1)]);
}

fn config_map_volume_is_read_through_its_links() {
    let site = Site::new("volume");
    site.write("addons/..2027_01/a.yaml", config_map("a", "revision: one"));
    site.write("addons/..2027_01/nested/b.yaml", config_map("b", ""));
    // The kubelet is still writing the next revision.
    site.write("addons/..2027_02/a.yaml", "{apiVersion: v1, kind:");
    site.sh("cd addons; ln -s ..2027_01 ..data; ln -s ..data/a.yaml ..data/nested .");
    site.pass("", &[("created", 2)]);

    site.write("addons/..2027_02/a.yaml", config_map("a", "revision: two"));
    site.sh("cd addons; ln -sfn ..2027_02 ..data; rm nested");
    site.pass("", &[("configured", 1), ("pruned", 1)]);
    assert_eq!(site.get("configmaps/a")["data"]["revision"], "two");
}

fn immutable_field_errors_are_recognized() {
    let site = Site::new("forbidden");
    let write_manifests = |index: usize| {
        let class = |name: &str, rest: &str| reconciled("storage.k8s.io/v1", "StorageClass", name, rest);
        let containers = ["{name: a, image: i}", "{name: a, image: i}, {name: b, image: i}"][index];
        let manifests = [
            class("forbidden-provisioner", &format!("provisioner: a.test/p{index}")),
            class("forbidden-parameters", &format!("provisioner: a.test/p, parameters: {{a: p{index}}}")),
            class(
                "forbidden-policy",
                &format!("provisioner: a.test/p, reclaimPolicy: {}", ["Delete", "Retain"][index]),
            ),
            reconciled("scheduling.k8s.io/v1", "PriorityClass", "forbidden", &format!("value: {index}")),
            reconciled("v1", "Pod", "p", &format!("spec: {{containers: [{containers}]}}")),
        ];
        site.write("addons/all.yaml", manifests.concat());
    };
    site.kubectl("create serviceaccount default");
    write_manifests(0);
    site.pass("", &[("created", 5)]);
    write_manifests(1);
    let error = site.failing_pass("", "5 failures").error("forbidden");
    assert_eq!(error.matches("to `recreate`").count(), 5, "{error}");
    site.pass("recreate: StorageClass PriorityClass Pod", &[("configured", 5)]);
    assert_eq!(site.get("/apis/storage.k8s.io/v1/storageclasses/forbidden-policy")["reclaimPolicy"], "Retain");

    site.write("addons/named.yaml", config_map("immutable", ""));
    site.pass("", &[("created", 1)]);
    site.write("addons/named.yaml", config_map("immutable", "'bad key': a"));
    assert!(!site.failing_pass("", "is invalid").error("forbidden").contains("`recreate`"));
}

fn field_shared_with_installer_is_removed_with_manifest_field() {
    let site = Site::new("installers");
    let maps = |data| ["created", "applied", "helm"].map(|name| config_map(name, data));
    let service = |ports| reconciled("v1", "Service", "s", &format!("spec: {{ports: [{ports}]}}"));
    let two_ports = service("{name: a, port: 1}, {name: b, port: 2}");
    let [created, applied, helm] = maps("kept: a, dropped: b, undeclared: c");
    for (manifest, command) in
        [(created + &two_ports, "create"), (applied, "apply --server-side"), (helm, "create --field-manager=helm")]
    {
        site.write("old.yaml", manifest);
        site.kubectl(&format!("{command} -f $NAME/old.yaml"));
    }
    site.write("addons/all.yaml", maps("kept: a, dropped: b").concat() + &two_ports);
    site.pass("", &[("configured", 4)]);
    site.quiet_pass("");

    site.write("addons/all.yaml", maps("kept: a").concat() + &service("{name: a, port: 1}"));
    site.pass("", &[("configured", 4)]);
    assert_eq!(site.get("configmaps/applied")["data"], json!({"kept": "a"}));
    for name in ["created", "helm"] {
        assert_eq!(site.get(&format!("configmaps/{name}"))["data"], json!({"kept": "a", "undeclared": "c"}));
    }
    assert_eq!(site.get("services/s")["spec"]["ports"].as_array().unwrap().len(), 1);
    site.quiet_pass("");
}

fn manifest_that_conflicts_with_former_apply_is_adopted() {
    let site = Site::new("renumbered");
    let service =
        |port: u32| reconciled("v1", "Service", "s", &format!("spec: {{ports: [{{name: web, port: {port}}}]}}"));
    site.write("addons/service.yaml", service(80));
    site.kubectl("apply -f $NAME/addons");
    let before = site.get("services/s");

    site.write("addons/service.yaml", service(70_000));
    site.failing_pass("", "is invalid");
    site.write("addons/service.yaml", service(8080));
    let dry_run = Run::of(&mut site.command(&["--dry-run", "plan.yaml"])).ok();
    assert_contains(&dry_run.stdout, "would configure Service renumbered/s (taking over");
    assert_eq!(site.get("services/s"), before);

    site.pass("", &[("configured", 1)]);
    let after = site.get("services/s");
    assert_eq!(after["spec"]["ports"], json!([{"name": "web", "port": 8080, "protocol": "TCP", "targetPort": 8080}]));
    assert_eq!(after["spec"]["clusterIP"], before["spec"]["clusterIP"]);
    site.quiet_pass("");
}

fn second_plan_with_same_step_name_prunes_nothing_of_first() {
    let site = with_two_maps("namesake");
    site.write("other/all.yaml", config_map("a", "") + &config_map("c", ""));
    site.sh("mv state first-state");
    site.pass("path: other", &[("created", 1)]);
    assert_eq!(site.config_maps(), ["a", "b", "c"]);

    site.sh("rm -r state addons/b.yaml; mv first-state state");
    site.pass("", &[("pruned", 1)]);
    assert_eq!(site.config_maps(), ["a", "c"]);
}

fn copy_restored_after_killed_first_apply_is_not_pruned() {
    let site = with_two_maps("backup");
    site.write("addons/c.yaml", config_map("c", ""));
    kill_after(&site, "", 1);

    let mut backup = site.get("configmaps/c");
    backup["metadata"]["resourceVersion"].take();
    backup["metadata"]["managedFields"][0]["time"] = "2020-01-01T00:00:00Z".into();
    site.write("backup.json", backup.to_string());
    site.kubectl("delete configmap c");
    site.kubectl("create -f $NAME/backup.json");
    site.sh("rm addons/c.yaml");
    assert_contains(&site.pass("", &[]).stderr, "it is not the object that was applied");
    assert_eq!(site.config_maps(), ["a", "b", "c"]);
}
