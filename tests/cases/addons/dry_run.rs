//! What `addons` shows in a dry run, and that the server stores none of it.

use super::site::*;
use crate::support::{Need, Run};

cases! {
    [Need::Root, Need::Cluster]:
        a_dry_run_shows_what_the_next_pass_does,
        a_dry_run_copes_with_namespaces_and_kinds_to_come,
        a_dry_run_meets_the_servers_refusals;
}

fn dry_run(site: &Site, with: &str) -> Run {
    let columns = "custom-columns=UID:.metadata.uid,VERSION:.metadata.resourceVersion";
    let stored = || site.kubectl(&format!("get configmaps,secrets,deployments,pods,serviceaccounts -o {columns}"));
    let (before, earlier_writes) = (stored(), site.writes().len());
    site.write_plan(with, "timeout: 1m");
    let run = Run::of(&mut site.command(&["--dry-run", "--json", "plan.yaml"]));
    for write in &site.writes()[earlier_writes..] {
        let is_dry = write.ends_with("&dryRun=All") && (write.starts_with("patch ") || write.starts_with("create "));
        assert!(is_dry, "{write}");
    }
    assert_eq!(stored(), before);
    run
}

#[track_caller]
fn assert_shows(site: &Site, run: Run, expected: &[&str]) {
    let run = run.ok();
    assert_eq!(run.status(&site.name), "changed", "{}", run.stderr);
    let mut shown: Vec<String> = serde_json::from_value(run.json()["steps"][&site.name]["changes"].take()).unwrap();
    shown.sort();
    assert_eq!(shown, expected.iter().map(|line| site.fill(line)).collect::<Vec<_>>());
}

fn a_dry_run_shows_what_the_next_pass_does() {
    let site = Site::new("preview");
    let secret = |value| reconciled("v1", "Secret", "s", &format!("stringData: {{key: {value}}}"));
    let same = config_map("same", "a: b") + &deployment("web", "web", "");
    site.write("addons/all.yaml", same.clone() + &config_map("old", "") + &secret("marker-1"));
    site.pass("", &[("created", 4)]);
    dry_run(&site, "").unchanged();

    // From another path nothing is on record, so the server is asked about each object.
    site.sh("cp -r addons copy; mv plan.yaml first.yaml");
    site.write("other.yaml", site.sh("sed 's/  $NAME:/  other:/; s/path: addons/path: copy/' first.yaml"));
    let asked = Run::of(&mut site.command(&["--dry-run", "--json", "other.yaml"])).unchanged();
    assert_eq!(asked.output("other", "unchanged"), 4);

    site.write("by-hand.yaml", config_map("theirs", "a: b"));
    site.kubectl("apply -f $NAME/by-hand.yaml");
    let once = object("v1", "ConfigMap", &format!("name: once, {ENSURE_EXISTS}"), "");
    site.write("addons/all.yaml", same + &once + &secret("marker-2") + &config_map("theirs", "a: b"));
    let run = dry_run(&site, "");
    assert!(!format!("{}{}", run.stdout, run.stderr).contains("marker"));
    let expected = [
        "would configure ConfigMap $NAME/theirs (taking over its former manager's fields, and dropping those that the file lacks)",
        "would configure Secret $NAME/s (data.key)",
        "would create ConfigMap $NAME/once",
        "would prune ConfigMap $NAME/old",
    ];
    assert_shows(&site, run, &expected);
    site.pass("", &[("created", 1), ("configured", 2), ("pruned", 1)]);
    dry_run(&site, "").unchanged();
}

fn a_dry_run_copes_with_namespaces_and_kinds_to_come() {
    let site = Site::new("to-come");
    let in_new = |kind, name| object("v1", kind, &format!("name: {name}, namespace: $NAME-new, {RECONCILE}"), "");
    let pod = reconciled("v1", "Pod", "p", "spec: {serviceAccountName: runner, containers: [{name: c, image: i}]}");
    site.write("namespace.yaml", object("v1", "Namespace", "name: $NAME-new", ""));
    site.write("early/a.yaml", in_new("ConfigMap", "early") + &object("$NAME.test/v1", "Widget", "name: early", ""));
    site.write("addons/a.yaml", reconciled("$NAME.test/v1", "Widget", "w", "") + &widget_definition());
    site.write("addons/b.yaml", in_new("ConfigMap", "late") + &pod + &reconciled("v1", "ServiceAccount", "runner", ""));
    let with = "namespace-file: namespace.yaml, admission-controls: early";
    let unchecked = |object: &str| format!("would create {object} (not checked: it needs what this run would write)");
    let expected: [&str; 8] = [
        &unchecked("ConfigMap $NAME-new/early"),
        &unchecked("ConfigMap $NAME-new/late"),
        "would create CustomResourceDefinition widgets.$NAME.test",
        "would create Namespace $NAME-new",
        &unchecked("Pod $NAME/p"),
        "would create ServiceAccount $NAME/runner",
        &unchecked("Widget default/early"),
        &unchecked("Widget $NAME/w"),
    ];
    assert_shows(&site, dry_run(&site, with), &expected);
    assert!(!site.has("/api/v1/namespaces/$NAME-new"));
    assert!(!site.has("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.$NAME.test"));
    site.pass(with, &[("created", 8)]);
    dry_run(&site, with).unchanged();
}

fn a_dry_run_meets_the_servers_refusals() {
    let site = Site::new("foreseen");
    site.write("addons/a.yaml", deployment("web", "one", "") + &config_map("old", ""));
    site.pass("", &[("created", 2)]);
    site.write("addons/a.yaml", deployment("web", "two", ""));
    dry_run(&site, "").fails(&site.name, "add Deployment to `recreate`");
    let expected = ["would prune ConfigMap $NAME/old", "would recreate Deployment $NAME/web"];
    assert_shows(&site, dry_run(&site, "recreate: Deployment"), &expected);

    let homeless = object("v1", "ConfigMap", &format!("name: c, namespace: nowhere, {RECONCILE}"), "");
    site.write("addons/a.yaml", deployment("web", "one", "") + &homeless + &config_map("new", ""));
    let run = dry_run(&site, "").fails(&site.name, "namespaces \"nowhere\" not found");
    assert_eq!(run.json()["steps"][&site.name]["changes"], serde_json::json!(["would create ConfigMap foreseen/new"]));
}
