//! Ways to reach the API server.

use super::site::*;
use crate::support::{Need, Run, assert_contains};

cases! {
    [Need::Root, Need::Cluster]:
        each_supported_form_of_kubeconfig_works,
        what_does_not_work_is_named_and_nothing_is_applied,
        credentials_work_however_they_were_saved,
        text_that_would_change_a_request_is_refused,
        the_step_needs_no_program_and_only_its_own_server;
}

fn each_supported_form_of_kubeconfig_works() {
    let site = Site::new("access");
    let data = |file: &str| site.sh(&format!("base64 -w0 ../{file}"));
    site.write("conf/token", "token-of-admin\n");
    let with_token = site.server.kubeconfig("token: token-of-admin");
    let ca = site.fill("certificate-authority: $DIR/ca.crt");
    let kubeconfigs = [
        site.server.kubeconfig("tokenFile: token"),
        site.server.kubeconfig("client-certificate: ../../client.crt, client-key: ../../client.key"),
        site.server.kubeconfig(&format!(
            "client-certificate-data: {}, client-key-data: {}",
            data("client.crt"),
            data("client.key")
        )),
        with_token.replace(&ca, &format!("certificate-authority-data: {}", data("ca.crt"))).replace('\n', "\r\n"),
        with_token.replace("127.0.0.1:6443'", "localhost:6443', tls-server-name: api.test"),
        with_token.replace(&ca, "insecure-skip-tls-verify: true"),
        site.kubectl("config view --raw --flatten -o json"),
    ];
    for (number, kubeconfig) in kubeconfigs.iter().enumerate() {
        site.write("conf/config", kubeconfig);
        site.write(&format!("addons/{number}.yaml"), config_map(&format!("m{number}"), ""));
        site.pass("kubeconfig: 'absent:conf/config'", &[("created", 1)]);
    }
    site.write("conf/first", "current-context: absent");
    site.quiet_pass("kubeconfig: 'conf/first:conf/config', context: lab");
}

fn what_does_not_work_is_named_and_nothing_is_applied() {
    let site = Site::new("denied");
    site.write("addons/m.yaml", config_map("m", ""));
    site.failing_pass("kubeconfig: absent", "there is no kubeconfig at $DIR/denied/absent");
    site.failing_pass("context: other", "it has no context named other");
    site.kubectl("create serviceaccount powerless");
    let powerless = format!("token: {}", site.kubectl("create token powerless"));
    for (kubeconfig, reason) in [
        (site.server.kubeconfig("exec: {command: aws}"), "user me: `exec` is not supported"),
        (site.server.kubeconfig("token: a-wrong-token"), "the API server refuses our credentials"),
        (site.server.kubeconfig(&powerless), "cannot get resource \"serviceaccounts\""),
        (site.server.kubeconfig("token: token-of-admin").replace("ca.crt", "client.crt"), "certificate"),
    ] {
        site.write("kubeconfig", kubeconfig);
        site.failing_pass("", reason);
    }
    assert_eq!(site.config_maps(), [""; 0]);
}

fn credentials_work_however_they_were_saved() {
    let site = Site::new("saved");
    site.write("mes addons/été, 100% $a.yaml", config_map("m", ""));
    let with = "path: mes addons, kubeconfig: mes clés/config";
    let with_own_ca = |user: &str| site.server.kubeconfig(user).replace(&site.fill("$DIR/ca.crt"), "ca.crt");
    let edits = ["sed -i 's/$/\\r/'", "sed -i '1s/^/\\xef\\xbb\\xbf/'", "truncate --size -1", "sed -i 's/$/  /'"];
    for edit in edits {
        for user in ["client-certificate: client.crt, client-key: client.key", "tokenFile: token"] {
            site.write("mes clés/config", with_own_ca(user).trim_end().to_owned() + "\n");
            site.write("mes clés/token", "token-of-admin\n");
            site.sh(&format!("cd 'mes clés'; cp ../../{{ca.crt,client.crt,client.key}} .; {edit} *"));
            site.run(with).ok();
        }
    }
    assert_eq!(site.config_maps(), ["m"]);
    site.sh("cd 'mes clés'; iconv -t UTF-16 -o config config");
    site.quiet_pass(with);
    site.sh("cd 'mes clés'; iconv -t UTF-16 -o token token");
    site.failing_pass(with, "/token is not UTF-8 text");
}

fn text_that_would_change_a_request_is_refused() {
    let site = Site::new("text");
    site.write("addons/m.yaml", config_map("m", ""));
    for text in ["'..'", "''", "'a/b'", "'a?b'", "'a%2Fb'", "'$a'", "\"a\\nb\""] {
        site.run(&format!("namespace: {text}")).refused("is not the name of a namespace");
    }
    for text in ["'127.0.0.1/a'", "'a@127.0.0.1'", "'127.0.0.1#'"] {
        site.run(&format!("in-cluster: {{host: {text}}}")).refused("is not a host name or an address");
    }
    let kubeconfig = site.sh("cat kubeconfig");
    site.write("kubeconfig", site.server.kubeconfig("token: \"token-of-admin\\r\\nImpersonate-User: other\""));
    site.failing_pass("", "the token holds a line break");
    assert_eq!(site.config_maps(), [""; 0]);

    site.write("kubeconfig", kubeconfig);
    let name = "-é \"a\" 'b' $c,d?e=f&g#h+i\\j";
    site.write("addons/role.yaml", reconciled("rbac.authorization.k8s.io/v1", "Role", &format!("{name:?}"), ""));
    site.pass("", &[("created", 2)]);
    let roles = || site.get("/apis/rbac.authorization.k8s.io/v1/namespaces/text/roles")["items"].take();
    assert_eq!(roles()[0]["metadata"]["name"], name);
    site.sh("rm addons/role.yaml");
    site.pass("", &[("pruned", 1)]);
    assert!(roles()[0].is_null());
}

fn the_step_needs_no_program_and_only_its_own_server() {
    let site = Site::new("grants");
    site.write("addons/m.yaml", config_map("m", ""));
    let run = |port: u16| {
        let http = format!("['GET,POST,PUT,PATCH,DELETE https://127.0.0.1:{port}']");
        site.write_plan("", &format!("allow: {{read: [addons, kubeconfig, $DIR/ca.crt], http: {http}}}"));
        Run::of(&mut site.command(&["--json", "plan.yaml"]))
    };
    assert_contains(&run(6444).fails("grants", "denied").error("grants"), "https://127.0.0.1:6443");
    assert_eq!(site.config_maps(), [""; 0]);
    run(6443).ok();
    assert_eq!(site.config_maps(), ["m"]);
}
