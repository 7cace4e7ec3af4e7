//! Manifests mean what they mean to kubectl.

use std::sync::Arc;

use serde_json::Value as Json;

use super::site::*;
use crate::support::api_server::ApiServer;
use crate::support::{Need, Run, shared};

cases! {
    [Need::Root, Need::Cluster]:
        awkward_manifests_give_the_objects_that_kubectl_gives,
        what_kubectl_refuses_is_refused;
    [Need::Root, Need::Cluster, Need::Shared]:
        real_addons_apply_in_one_pass_and_kubectl_finds_no_difference;
}

const SCALARS: &str = r##"
# Only a comment.
---
null
--- # A comment may follow.
apiVersion: $NAME.test/v1
kind: Widget
metadata:
  name: scalars
  labels: {quoted: "true", 80: eighty, y: key}
booleans: [yes, No, on, OFF, y, n, yEs, "no", True]
integers: [0644, 0o644, 0x1F, 0b11, 1_000, 089, -0x1f, +7, 9007199254740993, -0]
floats: [1e3, 1.10, 1.0, .5, 1., -1.5e-7, 1e21, 18446744073709551615]
text: [1:30, 2001-01-01, 2001-01-01T10:00:00Z, 1e999, 0o8, _1, 1.2.3, =, "\té\u2028\x41", 'it''s']
tags: [!!binary aGk=, !!str 1, !!int "3", !!float 1, !own 3]
nulls: [~, null, Null]
keys: {on: 1, 0x10: 2, 1.10: 3, 1e6: 4, "<<": 5}
twice: first
twice: last
base: &base {a: 1, b: 1}
merged:
  a: overwritten
  <<: [*base, {b: 2, c: 2}]
  c: overwrites
literal: |
  one
    two

  --- three
folded: >-
  one
  two

  three
kept: |+
  text

brackets: [
  "closed",
  "under the key"
]
flush: [
"a", b,
c
]
quote: '{
  "json": 1
}'
comment: "tight"#here
last: |
  no newline"##;

const LISTS: &str = "
apiVersion: v1
kind: ConfigMapList
items:
- {metadata: {name: inherited}}
---
apiVersion: v1
kind: ConfigMap
items:
- {apiVersion: v1, kind: ConfigMap, metadata: {name: listed}, data: {a: b}}
- apiVersion: v1
  kind: Secret
  metadata: {name: both, creationTimestamp: null}
  data: {a: YQ==, b: Yg==}
  stringData: {b: wins, c: 'é'}
---
{apiVersion: v1, kind: List, items: []}
";

fn block_map(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata:\n  text: |\n    é\n    two\n")
}

fn awkward_manifests_give_the_objects_that_kubectl_gives() {
    let site = Site::new("awkward");
    site.write("definition.yaml", widget_definition());
    site.kubectl("create -f $NAME/definition.yaml");
    site.write("addons/scalars.yaml", SCALARS);
    site.write("addons/lists.yml", LISTS);
    let json = |name| {
        format!(
            r#"{{"apiVersion": "awkward.test/v1", "kind": "Widget", "metadata": {{"name": "{name}"}}, "n": 1.0, "s": "\/\ud83d\ude00", "n": 2.0}}"#
        )
    };
    site.write("addons/two.json", json("one") + &json("two"));
    site.write("addons/json.yaml", json("three"));
    site.write("addons/crlf.yaml", format!("---\n{}", block_map("crlf")).replace('\n', "\r\n"));
    site.write("addons/bom.yaml", format!("\u{feff}{}", block_map("bom")));
    let utf16: Vec<u8> = format!("\u{feff}{}", block_map("utf16")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    site.lab().write("awkward/addons/utf16.yaml", utf16);
    site.lab().write("awkward/addons/latin1.yaml", [b"# caf\xe9\n", block_map("latin1").as_bytes()].concat());
    for (path, name) in [
        ("addons/.dot.yaml", "dot"),
        ("addons/sub.yaml/deep.yaml", "deep"),
        ("addons/upper.YAML", "unread-upper"),
        ("addons/old.yaml.bak", "unread-backup"),
        ("outside/linked.txt", "linked"),
        ("outside/behind.yaml", "unread-behind"),
    ] {
        site.write(path, block_map(name));
    }
    site.sh("ln -s ../outside/linked.txt addons/link.yaml; ln -s ../outside addons/directory");

    site.kubectl("wait --for=condition=Established crd/widgets.awkward.test");
    site.kubectl("create namespace awkward-kubectl");
    site.kubectl("-n awkward-kubectl apply --server-side --validate=false --recursive -f $NAME/addons");
    site.kubectl("create namespace awkward-created");
    site.pass("default-mode: Reconcile", &[("created", 14)]);
    site.pass("default-mode: EnsureExists, namespace: awkward-created", &[("created", 14)]);
    let stored = |namespace: &str| {
        let list = site.kubectl(&format!("-n {namespace} get configmaps,secrets,widgets.awkward.test -o json"));
        let mut items = serde_json::from_str::<Json>(&list).unwrap()["items"].take();
        for item in items.as_array_mut().unwrap() {
            item["metadata"]
                .as_object_mut()
                .unwrap()
                .retain(|key, _| ["name", "labels", "annotations"].contains(&&**key));
        }
        items
    };
    let expected = stored("awkward-kubectl");
    assert_eq!(stored("awkward"), expected);
    assert_eq!(stored("awkward-created"), expected);
}

fn what_kubectl_refuses_is_refused() {
    let site = Site::new("refused");
    let map = |rest: &str| format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: m\n{rest}\n");
    let files = [
        (map("data: {a: .inf}"), "JSON has no .inf"),
        (map("data: {a: yes}"), "expected string"),
        (map("  labels: {a: true}"), "in labels, `a` is not text"),
        (map("--- {a: 1}"), "only a comment may follow `---`"),
        (format!("kind: List\napiVersion: v1\nitems: &none []\n---\n{}", map("data: *none")), "unknown anchor"),
        (
            "{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: List, items: [{}]}]}".into(),
            "a list holds another list",
        ),
        (r#"[{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "m"}}]"#.into(), "it is an array"),
    ];
    for (text, reason) in files {
        site.write("addons/m.yaml", &text);
        let kubectl = Run::of(site.server.kubectl_command().args([
            "-n",
            "refused",
            "apply",
            "--server-side",
            "-f",
            "refused/addons",
        ]));
        assert_eq!(kubectl.code, Some(1), "kubectl takes {text}");
        site.failing_pass("default-mode: Reconcile", reason).fails("refused", "/addons/m.yaml:");
    }
    assert_eq!(site.config_maps(), [""; 0]);
}

/// On a server of its own: an API service with no pods upsets every kubectl.
fn real_addons_apply_in_one_pass_and_kubectl_finds_no_difference() {
    let site = Site::on(Arc::new(ApiServer::start()), "real");
    site.server.create_default_service_account();
    for entry in shared().join("addons").read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(entry.path(), site.lab().path("real/addons").join(entry.file_name())).unwrap();
    }
    let with = "default-mode: Reconcile, namespace: kube-system";
    let run = site.run(with).ok();
    let count = |name| run.output("real", name).as_u64().unwrap();
    assert_eq!(count("created"), 106, "{}", run.stderr);
    // The server drops or completes some fields as it stores them, so any second manager conflicts on those.
    assert_eq!(site.server.kubectl("diff --server-side --force-conflicts -f real/addons"), "");
    site.quiet_pass(with);
}
