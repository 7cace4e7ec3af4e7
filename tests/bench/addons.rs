//! The `addons` step beside kubectl and the addon manager's script, on one real API server.

use std::cell::Cell;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Instant;

use serde_json::{Value as Json, json};

use crate::measure::{Bench, Contender, Sample};
use crate::support::BOOTWRIGHT;
use crate::support::api_server::{ApiServer, URL};

const MODE: &str = "addonmanager.kubernetes.io/mode";
const CLUSTER_SERVICE: &str = "kubernetes.io/cluster-service";
const RBAC: &str = "rbac.authorization.k8s.io";
/// Beyond this the script takes a minute for one pass.
const MOST_FOR_THE_SCRIPT: usize = 200;

/// One addon: five objects, each with the path of its collection.
pub fn addon(name: &str, namespace: &str) -> [(String, Json); 5] {
    let object = |api_version: &str, kind: &str, mut rest: Json| {
        rest["apiVersion"] = api_version.into();
        rest["kind"] = kind.into();
        rest["metadata"] = json!({"name": name, "namespace": namespace, "labels": {MODE: "Reconcile"}});
        let root = if api_version == "v1" { "api" } else { "apis" };
        (format!("/{root}/{api_version}/namespaces/{namespace}/{}s", kind.to_lowercase()), rest)
    };
    let container = json!({"name": "main", "image": "registry.test/addon:1", "args": ["--config=/etc/addon"]});
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
    let role = json!({"apiGroup": RBAC, "kind": "Role", "name": name});
    let rbac = format!("{RBAC}/v1");
    [
        object("v1", "ServiceAccount", json!({})),
        object("v1", "ConfigMap", json!({"data": {"config": "setting = value\n".repeat(10)}})),
        object(&rbac, "Role", json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]})),
        object(&rbac, "RoleBinding", json!({"roleRef": role, "subjects": [{"kind": "ServiceAccount", "name": name}]})),
        object(
            "apps/v1",
            "Deployment",
            json!({"spec": {"selector": {"matchLabels": {"app": name}}, "template": template}}),
        ),
    ]
}

/// As YAML: a line for each top-level key.
pub fn document(object: &Json) -> String {
    object.as_object().unwrap().iter().map(|(key, value)| format!("{key}: {value}\n")).collect::<String>() + "---\n"
}

/// A new namespace, and a directory of its name with the addons, a plan, and curl's list of the same applies.
fn prepare(server: &ApiServer, namespace: &str, objects: usize) {
    server.kubectl(&format!("create namespace {namespace}"));
    let mut requests = Vec::new();
    for name in (0..objects / 5).map(|number| format!("addon-{number}")) {
        let objects = addon(&name, namespace);
        let text: String = objects.iter().map(|(_, object)| document(object)).collect();
        server.lab.write(&format!("{namespace}/addons/{name}.yaml"), text);
        requests.extend(objects.iter().map(|(path, object)| {
            format!(
                "url {URL}{path}/{name}?fieldManager=curl\nrequest PATCH\ncacert ca.crt\noauth2-bearer token-of-admin\nfail\n\
                 header content-type:application/apply-patch+yaml\ndata-binary {}\n",
                Json::from(object.to_string())
            )
        }));
    }
    server.lab.write(&format!("{namespace}/requests"), requests.join("next\n"));
    let step = "{uses: addons, with: {path: addons, kubeconfig: ../admin.conf}, watch: [addons]}";
    server.lab.write(&format!("{namespace}/plan.yaml"), format!("version: 1\nsteps: {{addons: {step}}}"));
}

type Tool = fn(&ApiServer, &str) -> Sample;

fn bootwright(server: &ApiServer, namespace: &str) -> Sample {
    Sample::with_memory(&mut server.lab.run_command(format!("{namespace}/plan.yaml")))
}

fn server_side(server: &ApiServer, namespace: &str) -> Sample {
    Sample::with_memory(server.kubectl_command().args([
        "apply",
        "--server-side",
        "-Rf",
        &format!("{namespace}/addons"),
    ]))
}

/// As in the script, a call that matches no object fails, and that is ignored.
fn script(server: &ApiServer, namespace: &str) -> Sample {
    let call = |verb: &[&str], selector: String| {
        let mut kubectl = server.kubectl_command();
        kubectl.args(verb).args(["--recursive", "-f", &format!("{namespace}/addons"), "-l", &selector]);
        kubectl.output().unwrap().status.success()
    };
    let start = Instant::now();
    call(&["create"], format!("{MODE}=EnsureExists"));
    call(&["apply", "--prune"], format!("{CLUSTER_SERVICE}=true,{MODE}!=EnsureExists"));
    assert!(call(&["apply", "--prune"], format!("{CLUSTER_SERVICE}!=true,{MODE}=Reconcile")));
    Sample { time: start.elapsed(), peak_kib: None }
}

fn curl(server: &ApiServer, namespace: &str) -> Sample {
    let requests = format!("{namespace}/requests");
    Sample::of(server.lab.command("curl").args([
        "--parallel",
        "--parallel-max",
        "32",
        "--fail-early",
        "--config",
        &requests,
    ]))
}

fn compare(bench: &Bench, server: &ApiServer, objects: usize, rounds: usize) {
    let namespaces = Cell::new(0);
    let first = |tool: Tool| {
        let namespace = format!("n{objects}-{}", namespaces.replace(namespaces.get() + 1));
        prepare(server, &namespace, objects);
        let sample = tool(server, &namespace);
        let stored =
            server.kubectl(&format!("-n {namespace} get sa,configmaps,roles,rolebindings,deployments -o name"));
        assert_eq!(stored.lines().count(), objects);
        (sample, namespace)
    };
    let forget = || server.kubectl("-n kube-system delete configmap bootwright-addons --ignore-not-found");
    let ours_first = || {
        forget();
        first(bootwright).0
    };
    let contenders: [Contender<'_>; 4] = [
        ("bootwright", &ours_first),
        ("kubectl apply --server-side", &|| first(server_side).0),
        ("curl, 32 applies at a time", &|| first(curl).0),
        ("the script's three calls", &|| first(script).0),
    ];
    let without = usize::from(objects > MOST_FOR_THE_SCRIPT);
    bench.compare(&format!("First apply of {objects} objects"), rounds, &contenders[..4 - without]);

    forget();
    let tools: [Tool; 3] = [bootwright, server_side, script];
    let applied: Vec<String> = tools[..3 - without].iter().map(|tool| first(*tool).1).collect();
    let contenders: [Contender<'_>; 3] = [
        ("bootwright", &|| bootwright(server, &applied[0])),
        ("kubectl apply --server-side", &|| server_side(server, &applied[1])),
        ("the script's three calls", &|| script(server, &applied[2])),
    ];
    bench.compare(&format!("A pass over {objects} unchanged objects"), rounds, &contenders[..3 - without]);
    reaction(bench, server, &applied[0], objects);
}

/// From writing a file until the step says that its object is applied.
fn reaction(bench: &Bench, server: &ApiServer, namespace: &str, objects: usize) {
    let mut watch = server.lab.command("bash");
    watch.args([
        "-c",
        "echo $$ >watch.pid; exec \"$@\"",
        "-",
        BOOTWRIGHT,
        "run",
        "--watch",
        "--verbose",
        "--state-dir=state",
    ]);
    let mut watch =
        watch.arg(format!("{namespace}/plan.yaml")).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let lines = std::cell::RefCell::new(BufReader::new(watch.stderr.take().unwrap()).lines());
    let until = |text| assert!(lines.borrow_mut().any(|line| line.unwrap().contains(text)));
    let [_, (_, map), ..] = addon("changing", namespace);
    until("changed in");
    let change = || {
        let (mut map, start) = (map.clone(), Instant::now());
        map["data"]["at"] = format!("{start:?}").into();
        server.lab.write(&format!("{namespace}/addons/changing.yaml"), document(&map));
        until("/changing");
        let time = start.elapsed();
        until("changed in");
        Sample { time, peak_kib: None }
    };
    bench.compare(&format!("A changed file among {objects} objects"), 9, &[("bootwright run --watch", &change)]);
    server.lab.sh("kill $(cat watch.pid)");
    watch.wait().unwrap();
}

pub fn bench(bench: &Bench) {
    let server = ApiServer::start();
    server.create_default_service_account();
    let sizes: &[_] = if bench.smoke { &[(20, 1)] } else { &[(200, 7), (2000, 3)] };
    for &(objects, rounds) in sizes {
        compare(bench, &server, objects, rounds);
    }
}
