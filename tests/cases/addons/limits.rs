//! What is too much is refused by name, within the plugin's memory, and nothing is pruned.

use super::site::*;
use crate::support::{Lab, Need, Reply, Server};

cases! {
    [Need::Root, Need::Cluster]:
        too_much_is_refused_and_nothing_is_pruned;
    []:
        a_list_that_is_too_large_is_not_parsed;
}

fn too_much_is_refused_and_nothing_is_pruned() {
    let site = with_two_maps("limits");
    site.sh("rm addons/b.yaml");
    let json =
        |data: &str| format!(r#"{{"apiVersion": "v1", "kind": "Secret", "metadata": {{"name": "s"}}, "a": {data}}}"#);
    let text = |bytes: usize| format!("\"{}\"", "x".repeat(bytes));
    let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
    let doubling: String = (1..40).map(|n| format!("k{n}: &k{n} [*k{0}, *k{0}]\n", n - 1)).collect();
    let anchors = format!("a: {}{}{}", "&a [".repeat(100), text(3 << 20), "]".repeat(100));
    let tripled =
        format!("---\napiVersion: v1\nkind: Secret\nmetadata: {{name: s}}\na: [&a {}, *a, *a]\n", text(1_000_000));
    for (content, reason) in [
        (" ".repeat((32 << 20) + 1), "big.yaml has 33554433 bytes, and the limit is 32 MiB"),
        (json(&text(3 << 20)), "the API server takes at most 3 MiB"),
        (tripled.repeat(17), "nothing was applied or pruned: $DIR/limits/addons: its objects are more than 48 MiB"),
        (
            json("1").repeat(20_000),
            "nothing was applied or pruned: $DIR/limits/addons: it holds more than 20000 objects",
        ),
        (format!("a: {}", nested(129)), "big.yaml:1: it is nested more than 128 deep"),
        (nested(100_000), "big.yaml:1: it is nested more than 128 deep"),
        ("- ".repeat(100_000), "big.yaml:1: it is nested more than 128 deep"),
        (json(&nested(100_000)), "big.yaml:1: it is nested more than 128 deep"),
        (format!("k0: &k0 [a]\n{doubling}"), "its anchors and aliases expand to more than 4 MiB"),
        (anchors, "its anchors and aliases expand to more than 4 MiB"),
        (format!("[{}]", "{a},".repeat(2_000_000)), "it has more than 250000 commas, colons and brackets"),
        (
            json(&format!("[{}0]", r#"{"":0},"#.repeat(1_000_000))),
            "it has more than 250000 commas, colons and brackets",
        ),
        // The most that the parser is given.
        (format!("[{}]", "a: b,".repeat(124_999)), "it is an array"),
        ("- - a\n".repeat(300_000), "it has more than 500000 keys and values"),
        ("a\n---\n".repeat(1_000_000), "big.yaml: after 100 errors, the rest is not read"),
    ] {
        site.lab().write("limits/addons/big.yaml", content);
        site.failing_pass("", reason);
    }
    site.sh("rm addons/big.yaml; cp kubeconfig large; truncate --size 4097K large");
    site.failing_pass("kubeconfig: large", "large has 4195328 bytes, and the limit is 4 MiB");
    assert_eq!(site.config_maps(), ["a", "b"]);
    site.pass("", &[("pruned", 1)]);
}

fn a_list_that_is_too_large_is_not_parsed() {
    let lab = Lab::new();
    let server = Server::start(&lab, |request| match request.path.rsplit('/').next().unwrap() {
        "v1" => Reply::new(200, r#"{"resources": [{"name": "configmaps", "kind": "ConfigMap", "namespaced": true}]}"#),
        "bootwright-addons" => Reply::new(404, ""),
        list if list.starts_with("configmaps?") => {
            let fields = r#"{"":0},"#.repeat(2_500_000);
            Reply::new(
                200,
                format!(r#"{{"metadata": {{}}, "items": [{{"metadata": {{"managedFields": [{fields}0]}}}}]}}"#),
            )
        }
        _ => Reply::new(200, r#"{"metadata": {"uid": "u"}}"#),
    });
    let context = "current-context: c\ncontexts: [{name: c, context: {cluster: k}}]";
    lab.write("kubeconfig", format!("{context}\nclusters: [{{name: k, cluster: {{server: '{}'}}}}]", server.url("")));
    let map = |name| object("v1", "ConfigMap", &format!("name: {name}, {ENSURE_EXISTS}"), "");
    lab.write("addons/all.yaml", ["a", "b", "c"].map(map).concat());
    let run = lab.run("steps: {addons: {uses: addons, with: {path: addons, kubeconfig: kubeconfig}}}").unchanged();
    assert_eq!(run.output("addons", "unchanged"), 3);
}
