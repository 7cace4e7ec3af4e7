//! The `http` grant.

use crate::support::{Lab, Reply, Run, Server, assert_contains};

cases! {
    []:
        only_the_granted_method_and_path_are_sent,
        the_same_host_on_another_port_or_scheme_is_denied,
        a_redirect_to_what_is_not_granted_is_denied,
        redirects_may_be_granted_and_carry_no_credentials,
        a_tcp_grant_covers_one_port,
        a_reply_past_the_limit_is_refused,
        proxy_variables_are_honoured;
}

fn echo(lab: &Lab) -> Server {
    Server::start(lab, |request| match request.path.split_once("?to=") {
        Some((_, target)) => Reply::redirect(target),
        None => Reply::new(200, format!("{} {}", request.method, request.path)),
    })
}

fn get(url: &str) -> String {
    format!("[http, GET, '{url}']")
}

fn only_the_granted_method_and_path_are_sent() {
    let lab = Lab::new();
    let server = echo(&lab);
    lab.tries(
        &format!("{{http: ['GET {}']}}", server.url("/agent/")),
        &[
            (&get(&server.url("/agent/v1?x=1")), "ok: GET /agent/v1?x=1"),
            (&get(&server.url("/agents")), &format!("*`http: [\"GET {}\"]`", server.url("/agents"))),
            (&get(&server.url("/agent/%2e%2e/admin")), "denied: GET"),
            (&format!("[http, POST, '{}']", server.url("/agent/")), "denied: POST"),
        ],
    );
    assert_eq!(server.requests().len(), 1);
}

fn the_same_host_on_another_port_or_scheme_is_denied() {
    let lab = Lab::new();
    let (granted, other) = (echo(&lab), echo(&lab));
    lab.tries(
        &format!("{{http: ['{}']}}", granted.url("")),
        &[
            (&get(&other.url("/")), "denied: GET"),
            (&get(&granted.url("/").replace("http:", "https:")), "denied: GET https:"),
            (&format!("[connect, 127.0.0.1, '{}']", granted.port), "denied: connect"),
        ],
    );
    assert!(granted.requests().is_empty() && other.requests().is_empty());
}

fn a_redirect_to_what_is_not_granted_is_denied() {
    let lab = Lab::new();
    let (granted, other) = (echo(&lab), echo(&lab));
    lab.tries(
        &format!("{{http: ['GET {}']}}", granted.url("/a")),
        &[
            (&get(&granted.url("/a?to=/a/b")), "ok: GET /a/b"),
            (&get(&granted.url("/a?to=/private")), "denied: a redirect to GET"),
            (
                &get(&granted.url(&format!("/a?to={}", other.url("/x")))),
                &format!("denied: a redirect to GET {}", other.url("/x")),
            ),
        ],
    );
    assert!(other.requests().is_empty() && granted.requests().iter().all(|request| request.path.starts_with("/a")));
}

fn redirects_may_be_granted_and_carry_no_credentials() {
    let lab = Lab::new();
    let (granted, other) = (echo(&lab), echo(&lab));
    lab.tries(
        &format!("{{http: ['GET {} +redirects']}}", granted.url("")),
        &[
            (&get(&granted.url(&format!("/?to={}", other.url("/x")))), "ok: GET /x"),
            (&get(&other.url("/y")), "denied: GET"),
        ],
    );
    assert_eq!(granted.requests()[0].header("authorization"), Some("ours"));
    assert_eq!(other.requests().iter().map(|request| request.header("authorization")).collect::<Vec<_>>(), [None]);
}

fn a_tcp_grant_covers_one_port() {
    let lab = Lab::new();
    let (granted, other) = (echo(&lab), echo(&lab));
    lab.tries(
        &format!("{{http: ['tcp://127.0.0.1:{}']}}", granted.port),
        &[
            (&format!("[connect, 127.0.0.1, '{}']", granted.port), "ok"),
            (
                &format!("[connect, 127.0.0.1, '{}']", other.port),
                &format!("*`http: [\"tcp://127.0.0.1:{}\"]`", other.port),
            ),
            (&get(&granted.url("/")), "denied: GET"),
        ],
    );
    assert!(granted.requests().is_empty());
}

fn a_reply_past_the_limit_is_refused() {
    let lab = Lab::new();
    let server = Server::start(&lab, |_| Reply::new(200, vec![0; 65 << 20]));
    lab.tries(&format!("{{http: ['{}']}}", server.url("")), &[(&get(&server.url("/")), "*past the limit of 64 MiB")]);
}

fn proxy_variables_are_honoured() {
    let lab = Lab::new();
    let (origin, proxy) = (echo(&lab), echo(&lab));
    lab.tries(&format!("{{http: ['{}']}}", origin.url("")), &[(&get(&origin.url("/x")), "ok: GET /x")]);
    let run = |no_proxy| {
        Run::of(lab.run_command("plan.yaml").env("http_proxy", proxy.url("")).env("no_proxy", no_proxy)).ok()
    };
    assert_contains(&run("").stdout, &format!("ok: GET {}", origin.url("/x")));
    assert_contains(&run("127.0.0.0/8").stdout, "ok: GET /x");
    assert_eq!((proxy.requests().len(), origin.requests().len()), (1, 2));
}
