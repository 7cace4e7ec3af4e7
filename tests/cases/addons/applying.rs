//! Creating, reconciling and adopting.

use serde_json::json;

use super::site::*;
use crate::support::{Need, Run, assert_contains};

cases! {
    [Need::Root, Need::Cluster]:
        labels_and_default_mode_choose_what_happens,
        an_unchanged_pass_sends_no_write_and_drift_is_undone,
        an_edit_of_an_ensure_exists_object_survives_and_a_deletion_does_not,
        order_in_the_files_does_not_matter,
        a_rejected_object_fails_the_step_after_the_rest,
        an_immutable_field_is_named_and_recreating_is_opt_in,
        objects_of_the_old_manager_are_adopted_without_their_dropped_fields,
        start_up_objects_need_no_label_and_hold_nothing_up,
        a_server_that_sheds_load_gets_every_object,
        a_secret_stays_out_of_the_output_and_the_inventory;
}

fn labels_and_default_mode_choose_what_happens() {
    let site = Site::new("modes");
    let map = |metadata: &str| object("v1", "ConfigMap", metadata, "");
    let maps = [
        map("name: old, labels: {kubernetes.io/cluster-service: 'true'}"),
        map("name: plain"),
        map("name: typo, labels: {addonmanager.kubernetes.io/mode: reconcile}"),
        map(&format!("name: modes, namespace: default, {RECONCILE}")),
    ];
    site.write("addons/deep/er/maps.yml", maps.concat());
    let run = site.pass("", &[("created", 2), ("ignored", 2)]);
    assert_contains(&run.stderr, "ConfigMap modes/typo is ignored: its mode `reconcile`");
    assert_eq!(site.config_maps(), ["old"]);
    assert!(site.has("/api/v1/namespaces/default/configmaps/modes"));

    site.pass("default-mode: Reconcile", &[("created", 1), ("ignored", 1)]);
    site.pass("", &[("ignored", 2)]);
    assert_eq!(site.config_maps(), ["old", "plain"]);

    site.write("addons/deep/er/maps.yml", config_map("modes", ""));
    site.pass("path: addons/deep, namespace: null", &[("created", 1)]);
    assert!(site.has("/api/v1/namespaces/kube-system/configmaps/modes"));
}

fn an_unchanged_pass_sends_no_write_and_drift_is_undone() {
    let site = Site::new("drift");
    // More than one page of a list.
    let maps: String = (0..510).map(|number| config_map(&format!("m{number}"), "a: one, b: two")).collect();
    site.write("addons/maps.yaml", maps);
    let secret = |data| reconciled("v1", "Secret", "s", &format!("stringData: {{{data}}}"));
    site.write("addons/secret.yaml", secret("a: one, b: two"));
    site.write("addons/web.yaml", deployment("web", "web", "replicas: 2"));
    site.pass("", &[("created", 512)]);
    assert!(site.writes().len() > 512);

    // What a controller or a user adds is no drift, and another master knows as much as this one.
    site.kubectl(r#"patch deployment web --subresource=status -p {"status":{"replicas":1}}"#);
    site.kubectl("annotate deployment web note=mine");
    site.sh("rm -r state");
    assert_eq!(site.quiet_pass("").output("drift", "unchanged"), 512);

    site.kubectl(r#"patch configmap m1 -p {"data":{"a":"edited"}}"#);
    site.kubectl(r#"patch configmap m99 -p {"data":{"b":null}}"#);
    site.kubectl("label configmap m3 addonmanager.kubernetes.io/mode-");
    site.kubectl("delete configmap m4");
    site.kubectl(r#"patch secret s -p {"data":{"a":"eA=="}}"#);
    site.kubectl("scale deployment web --replicas=5");
    let run = site.pass("", &[("created", 1), ("configured", 5)]);
    assert_contains(&run.stderr, "configured Deployment drift/web");
    for name in ["m1", "m99", "m4"] {
        assert_eq!(site.get(&format!("configmaps/{name}"))["data"], json!({"a": "one", "b": "two"}));
    }
    let web = site.get("/apis/apps/v1/namespaces/drift/deployments/web");
    assert_eq!((&web["spec"]["replicas"], &web["metadata"]["annotations"]["note"]), (&json!(2), &json!("mine")));
    assert_eq!(site.get("secrets/s")["data"]["a"], "b25l");

    site.write("addons/secret.yaml", secret("a: one"));
    site.pass("", &[("configured", 1)]);
    assert_eq!(site.get("secrets/s")["data"], json!({"a": "b25l"}));
    site.quiet_pass("");
}

fn an_edit_of_an_ensure_exists_object_survives_and_a_deletion_does_not() {
    let site = Site::new("ensure");
    let map = |name| object("v1", "ConfigMap", &format!("name: {name}, {ENSURE_EXISTS}"), "data: {a: one, b: two}");
    site.write("addons/maps.yaml", map("edited") + &map("deleted"));
    site.pass("", &[("created", 2)]);
    site.kubectl(r#"patch configmap edited -p {"data":{"a":"mine"}}"#);
    site.sh("rm -r state");
    site.quiet_pass("");
    site.kubectl("delete configmap deleted");
    site.pass("", &[("created", 1)]);

    site.write("addons/maps.yaml", config_map("deleted", "a: one"));
    site.pass("", &[("configured", 1)]);
    assert_eq!(site.get("configmaps/deleted")["data"], json!({"a": "one"}));
    assert_eq!(site.get("configmaps/edited")["data"]["a"], "mine");
}

fn order_in_the_files_does_not_matter() {
    let site = Site::new("order");
    let inside = |name| format!("name: {name}, namespace: order-new, {RECONCILE}");
    let pod = object("v1", "Pod", &inside("p"), "spec: {serviceAccountName: a, containers: [{name: c, image: i}]}");
    let widget = object("order.test/v1", "Widget", &inside("w"), "size: 3");
    let account = object("v1", "ServiceAccount", &inside("a"), "");
    let namespace = reconciled("v1", "Namespace", "order-new", "");
    site.write("addons/all.yaml", [widget, pod, account, widget_definition(), namespace].concat());
    site.pass("", &[("created", 5)]);
    assert_eq!(site.get("/apis/order.test/v1/namespaces/order-new/widgets/w")["size"], 3);
    site.quiet_pass("");
}

fn a_rejected_object_fails_the_step_after_the_rest() {
    let site = Site::new("reject");
    site.write("addons/a.yaml", config_map("rejected", "a: one"));
    site.write("addons/b.yaml", config_map("unparsed", ""));
    site.pass("", &[("created", 2)]);

    site.write("addons/a.yaml", reconciled("v1", "ConfigMap", "rejected", "dato: {}") + &config_map("good", ""));
    site.write("addons/b.yaml", "kind: ConfigMap\nmetadata: 'unclosed\n");
    site.write("addons/c.yaml", reconciled("apps/v1beta1", "Deployment", "old", "") + &config_map("Bad_Name", ""));
    let before = site.writes().len();
    let error = site.failing_pass("", "4 failures").error("reject");
    assert_contains(&error, "/addons/a.yaml:2: ConfigMap reject/rejected: failed to create typed patch object");
    assert_contains(&error, "/addons/b.yaml:2: while scanning a quoted scalar");
    assert_contains(
        &error,
        "/addons/c.yaml:2: Deployment old: the server has no kind Deployment in apps/v1beta1: it has version v1",
    );
    assert_contains(&error, "/addons/c.yaml:4: ConfigMap reject/Bad_Name: ConfigMap \"Bad_Name\" is invalid");
    assert_eq!(site.config_maps(), ["good", "rejected", "unparsed"]);
    assert_eq!(site.get("configmaps/rejected")["data"]["a"], "one");
    // Its status is 500, but it is not retried. Only a neighbour's write to the inventory repeats the pass.
    let writes = &site.writes()[before..];
    let count = |part| writes.iter().filter(|write| write.contains(part)).count();
    assert_eq!(count("/rejected?"), count("/Bad_Name?"), "{writes:#?}");
}

fn an_immutable_field_is_named_and_recreating_is_opt_in() {
    let site = Site::new("immutable");
    let web = || site.get("/apis/apps/v1/namespaces/immutable/deployments/web");
    site.write("addons/web.yaml", deployment("web", "one", ""));
    site.pass("", &[("created", 1)]);
    let before = web();

    site.write("addons/web.yaml", deployment("web", "two", ""));
    let error = site.failing_pass("recreate: Job", "Deployment immutable/web").error("immutable");
    for part in ["spec.selector", "field is immutable", "add Deployment to `recreate`"] {
        assert_contains(&error, part);
    }
    site.write("addons/web.yaml", deployment("web", "two", "replicas: -1"));
    site.failing_pass("recreate: Deployment", "its replacement would be refused");
    assert_eq!(web(), before);

    site.write("addons/web.yaml", deployment("web", "two", ""));
    assert_contains(&site.pass("recreate: apps/Deployment", &[("configured", 1)]).stderr, "recreated Deployment");
    assert_eq!(web()["spec"]["selector"]["matchLabels"]["app"], "two");
    site.quiet_pass("");
}

fn objects_of_the_old_manager_are_adopted_without_their_dropped_fields() {
    let site = Site::new("adopt");
    let service = |ports| reconciled("v1", "Service", "s", &format!("spec: {{ports: [{ports}]}}"));
    let old = [
        config_map("m", "kept: a, now: b, later: c"),
        deployment("web", "web", "minReadySeconds: 7"),
        service("{name: a, port: 1}, {name: b, port: 2}"),
    ];
    site.write("addons/all.yaml", old.concat());
    site.kubectl("apply -f $NAME/addons --recursive");
    site.kubectl(r#"patch configmap m -p {"data":{"users":"d"}}"#);
    let before = site.get("services/s");

    let rest = deployment("web", "web", "") + &service("{name: a, port: 1}");
    site.write("addons/all.yaml", config_map("m", "kept: a, later: c") + &rest);
    site.pass("", &[("configured", 3)]);
    let (map, after) = (site.get("configmaps/m"), site.get("services/s"));
    assert_eq!(map["data"], json!({"kept": "a", "later": "c", "users": "d"}));
    assert!(map["metadata"]["annotations"].is_null());
    assert!(site.get("/apis/apps/v1/namespaces/adopt/deployments/web")["spec"]["minReadySeconds"].is_null());
    assert_eq!(after["spec"]["ports"], json!([before["spec"]["ports"][0]]));
    assert_eq!(after["spec"]["clusterIP"], before["spec"]["clusterIP"]);
    site.quiet_pass("");

    site.write("addons/all.yaml", config_map("m", "kept: a"));
    site.pass("", &[("configured", 1), ("pruned", 2)]);
    assert_eq!(site.get("configmaps/m")["data"], json!({"kept": "a", "users": "d"}));
}

fn start_up_objects_need_no_label_and_hold_nothing_up() {
    let site = Site::new("startup");
    let with = "namespace-file: namespace.txt, admission-controls: controls";
    site.write("namespace.txt", object("v1", "Namespace", "name: startup-first", ""));
    let limits = "spec: {limits: [{type: Container, defaultRequest: {cpu: 100m}}]}";
    site.write("controls/limits/range.yaml", object("v1", "LimitRange", "name: startup", limits));
    site.write("controls/late.yaml", object("v1", "LimitRange", "name: late, namespace: startup-late", limits));
    site.write("controls/bad.yaml", object("v1", "LimitRange", "name: bad, namespace: nowhere", limits));
    site.write("addons/all.yaml", reconciled("v1", "Namespace", "startup-late", "") + &config_map("m", ""));
    site.failing_pass(with, "/controls/bad.yaml:2: LimitRange nowhere/bad: namespaces \"nowhere\" not found");
    let paths =
        ["startup-first", "default/limitranges/startup", "startup-late/limitranges/late", "startup/configmaps/m"];
    let all_exist = || paths.iter().all(|path| site.has(&format!("/api/v1/namespaces/{path}")));
    assert!(all_exist());

    site.sh("rm controls/bad.yaml");
    site.quiet_pass(with);
    site.sh("rm -r controls namespace.txt");
    assert_contains(&site.quiet_pass(with).stderr, "admission-controls: there is no");
    assert!(all_exist());
}

fn a_server_that_sheds_load_gets_every_object() {
    let site = Site::new("busy");
    let flow = "flowcontrol.apiserver.k8s.io/v1";
    let level = "spec: {type: Limited, limited: {nominalConcurrencyShares: 1, borrowingLimitPercent: 0, limitResponse: {type: Reject}}}";
    let schema = "spec: {priorityLevelConfiguration: {name: busy}, matchingPrecedence: 2, rules: [{\
        subjects: [{kind: ServiceAccount, serviceAccount: {name: a, namespace: busy}}], \
        resourceRules: [{verbs: [patch], apiGroups: ['*'], resources: ['*'], namespaces: ['*']}]}]}";
    site.write(
        "limit.yaml",
        reconciled(flow, "PriorityLevelConfiguration", "busy", level) + &reconciled(flow, "FlowSchema", "busy", schema),
    );
    site.kubectl("create -f $NAME/limit.yaml");
    site.kubectl("wait --for=condition=Dangling=False flowschema/busy");
    site.write("kubeconfig", site.server.kubeconfig(&format!("token: {}", site.service_account_token())));
    site.write("addons/maps.yaml", (0..100).map(|number| config_map(&format!("m{number}"), "")).collect::<String>());
    site.pass("", &[("created", 100)]);
    let is_rejection =
        |line: &str| line.starts_with("apiserver_flowcontrol_rejected_requests_total{flow_schema=\"busy\"");
    assert!(site.kubectl("get --raw /metrics").lines().any(is_rejection), "the server never answered 429");
}

fn a_secret_stays_out_of_the_output_and_the_inventory() {
    let site = Site::new("secrets");
    let secret = |name, data| reconciled("v1", "Secret", name, data);
    let secrets = [
        secret("good", "stringData: {a: 7355608x}"),
        secret("number", "stringData: {pin: 7355608}"),
        secret("unencoded", "data: {a: '7355608!'}"),
    ];
    site.write("addons/secrets.yaml", secrets.concat());
    site.write_plan("", "");
    let run = Run::of(&mut site.command(&["--json", "--verbose", "plan.yaml"]));
    let run = run
        .fails("secrets", "Secret number: in stringData, `pin` is not text")
        .fails("secrets", "Secret secrets/unencoded");
    assert!(site.has("secrets/good"));
    let inventory = site.get("/api/v1/namespaces/kube-system/configmaps/bootwright-addons").to_string();
    assert_contains(&inventory, "secrets.yaml");
    let all = [run.stdout, run.stderr, inventory, site.sh("grep -rah '' state || true")].concat();
    assert!(!all.contains("7355608") && !all.contains("NzM1NTYw") && !all.contains("token-of"), "{all}");
}
