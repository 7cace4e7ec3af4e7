use bootwright_fuzz::{fuzz, samples};
use bootwright_sdk::prelude::*;
use serde_json::Value;

use crate::access::Access;
use crate::kubeconfig;
use crate::manifest::Manifests;

fn read(bytes: &[u8]) -> Option<Manifests> {
    let mut manifests = Manifests::default();
    manifests.add("f", bytes).ok().map(|()| manifests)
}

/// What is sent to the server is the same object again, if it is read as a manifest.
#[test]
fn manifest() {
    let list = "kind: ConfigMapList\napiVersion: v1\nitems:\n- &a\n  metadata: {name: a, namespace: b, uid: c}\n  data: [\n\
        0x1F, 1_0.5, !!binary aGk=, 'a\nb'\n  ]\n- {<<: *a, 1e6: yes}\n---\n\
        apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {name: as.b.c}\n\
        spec: {group: b.c, scope: Cluster, names: {kind: A, plural: as}, versions: [{name: v1, served: true}]}\n";
    let json = r#"{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "stringData": {"a": "b"}} null"#;
    let seeds = samples("examples", |path| path.contains("/addons/"));
    fuzz("manifest", seeds.into_iter().chain([list.into(), json.into()]), |bytes| {
        let Some(manifests) = read(bytes) else { return false };
        for object in &manifests.objects {
            let again = read(object.body.as_bytes()).unwrap();
            assert_eq!(again.errors, [""; 0], "{}", object.body);
            let [body, same] = [object, &again.objects[0]].map(|object| object.body.parse::<Value>().unwrap());
            assert_eq!((&body["kind"], &body["metadata"]["name"]), (&same["kind"], &same["metadata"]["name"]));
            assert_eq!(object.label, again.objects[0].label);
        }
        manifests.errors.is_empty()
    });
}

/// Credentials go to no server without TLS, and the server's URL stays one word of a grant.
#[test]
fn kubeconfig() {
    let start = "current-context: c\ncontexts: [{name: c, context: {cluster: k, user: u}}]\nclusters:\n- name: k\n  \
        cluster: {server: 'https://k:1/a', certificate-authority-data: Y2E=, proxy-url: 'http://u:p@[::1]'}\n";
    let users = ["tokenFile: ../t", "token: t, client-certificate: c, client-key-data: aw=="];
    fuzz("kubeconfig", users.map(|user| format!("{start}users: [{{name: u, user: {{{user}}}}}]")), |bytes| {
        let Ok(file) = kubeconfig::parse(&Path::new("/a/k"), bytes) else { return false };
        let Ok(access) = Access::from_kubeconfigs(&[file], None) else { return false };
        assert!(
            access.server.starts_with("https://") || access.token.is_none() && access.certificate_and_key.is_none()
        );
        assert!(!access.server.contains(char::is_whitespace), "{}", access.server);
        !access.grant(Grants::default()).http.is_empty()
    });
}
