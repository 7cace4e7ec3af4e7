//! Files as people save them, and files that are too much.

use serde_json::{Value, json};

use super::{Label, Manifests};

const MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n";

fn read(bytes: impl AsRef<[u8]>) -> Manifests {
    let mut manifests = Manifests::default();
    manifests.add("f", bytes.as_ref()).unwrap();
    manifests
}

/// The text in each of the ways that editors save it. Blanks are not added inside a block scalar, where they count.
pub fn as_saved(text: &str) -> [Vec<u8>; 8] {
    let crlf = text.replace('\n', "\r\n");
    let utf16 = |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{crlf}").encode_utf16().flat_map(unit).collect();
    let padded =
        text.lines().flat_map(|line| [line, if line.starts_with("    ") || line.is_empty() { "\n" } else { " \t\n" }]);
    [
        text.into(),
        crlf.clone().into(),
        format!("\u{feff}{text}").into(),
        text.trim_end().into(),
        padded.collect::<String>().into(),
        format!("\n\n{text}\n  \n").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ]
}

#[test]
fn how_a_file_was_saved_makes_no_difference() {
    let clean = format!("{MAP}data:\n  a: |\n    é\n");
    let expected = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": "é\n"}});
    let wordings = [
        format!("---\n# nothing\n--- # more\nnull\n---\n{clean}---\n"),
        format!("# joined\n\u{feff}---\n\u{feff}{clean}"),
        format!("{MAP}\"data\": {{'a': \"\\xe9\\n\"}}\n"),
        format!("{MAP}data:\n  a: 'é\n\n    '\n"),
        format!("{MAP}data:\n  <<: {{a: other}}\n  *name : >\n    é\n").replace("name: a", "name: &name a"),
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, uid: u}, data: {a: \"é\\n\"},}".into(),
        format!("{expected:#}"),
        json!({"apiVersion": "v1", "kind": "List", "items": [expected]}).to_string(),
        clean,
    ];
    for bytes in wordings.iter().flat_map(|text| as_saved(text)) {
        let (manifests, text) = (read(&bytes), String::from_utf8_lossy(&bytes));
        assert_eq!(manifests.errors, [""; 0], "{text}");
        let bodies: Vec<Value> = manifests.objects.iter().map(|o| serde_json::from_str(&o.body).unwrap()).collect();
        assert_eq!(bodies, std::slice::from_ref(&expected), "{text}");
    }
}

#[test]
fn an_empty_file_is_hollow_however_it_was_saved() {
    for bytes in as_saved("") {
        let manifests = read(&bytes);
        assert_eq!((manifests.hollow, manifests.errors), (vec!["f".into()], vec![]), "{bytes:?}");
    }
}

#[test]
fn latin_1_is_refused_in_a_value_and_harmless_in_a_comment() {
    let errors = read([MAP.as_bytes(), b"data: {a: caf\xe9}"].concat()).errors;
    assert_eq!(errors, ["f:1: it holds text that is not UTF-8: save the file as UTF-8"]);
    assert_eq!(read([MAP.as_bytes(), b"# caf\xe9"].concat()).objects.len(), 1);
}

#[test]
fn labels_choose_the_mode() {
    for (labels, expected) in [
        ("addonmanager.kubernetes.io/mode: Reconcile", Label::Reconcile),
        ("kubernetes.io/cluster-service: 'true'", Label::Reconcile),
        ("kubernetes.io/cluster-service: 'true', addonmanager.kubernetes.io/mode: EnsureExists", Label::EnsureExists),
        ("kubernetes.io/cluster-service: 'false'", Label::Absent),
        ("addonmanager.kubernetes.io/mode: reconcile", Label::Unknown("reconcile".into())),
    ] {
        assert_eq!(read(format!("{MAP}  labels: {{{labels}}}")).objects[0].label, expected, "{labels}");
    }
}

#[test]
fn what_is_wrong_is_named_with_its_line() {
    for (text, expected) in [
        (format!("{MAP}--- {{}}"), "f:5: only a comment may follow"),
        (format!("{MAP}data: &d {{}}\n---\n{MAP}data: *d"), "f:11: while parsing node, found unknown anchor"),
        (format!("{MAP}  labels: {{a: yes}}"), "f:1: ConfigMap a: in labels, `a` is not text"),
        (format!("{MAP}\0data: {{}}"), "f:5: it holds a NUL byte"),
        (MAP.replace("name: a", "name: ../b"), "f:1: ConfigMap: `../b` cannot be a name"),
        (MAP.replace("name", "generateName"), "f:1: ConfigMap: `name` is missing"),
        (MAP.replace("v1", "../v1"), "f:1: ConfigMap: apiVersion `../v1` is not"),
        ("[{}]".into(), "f:1: it is an array"),
        ("a\0:\0".into(), "f:1: it holds a NUL byte, so it is not text, or UTF-16 with no byte-order mark"),
        ("<html>".into(), "f:1: it is not a Kubernetes object"),
        ("kind: List\nitems: [{kind: List, items: []}]".into(), "f:1: a list holds another list"),
        ("{\"kind\": \"List\", \"items\": []}\n\n{\"a\": 1}".into(), "f:3: `kind` is missing"),
        ("{\"kind\":\n\"List".into(), "f:2: EOF while parsing"),
    ] {
        let errors = read(&text).errors;
        assert!(errors.len() == 1 && errors[0].starts_with(expected), "{text}: {errors:?}");
    }
}
