//! The retry policy of the host and of the SDK, and the resumption of downloads.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value as Json, json};

use super::download::{assert_holds, noise, plan};
use super::download_faults::{ranged, send_part};
use crate::support::{Lab, Reply, Server, assert_contains, sha256};

cases! {
    []:
        resume_sends_if_range_and_restarts_on_new_version,
        resume_restarts_without_strong_validator,
        hash_mismatch_after_unconfirmed_resume_is_retried,
        truncated_body_without_length_is_retried,
        wrong_body_without_length_fails_before_timeout,
        retry_after_delays_host_and_sdk_retries,
        retry_after_beyond_limit_fails_without_retry,
        step_retry_delays_have_jitter,
        simulated_retries_have_no_jitter,
        identity_is_retried_until_ready,
        missing_identity_fails_at_deadline,
        s3_partition_follows_region,
        http_error_quotes_cause_from_body,
        same_origin_redirect_keeps_url_credentials;
}

fn run_case(step: Json, http: Json, expect: Json) {
    let lab = Lab::new();
    let case =
        json!({"version": 1, "plan": {"steps": {"get": step}}, "http": http, "expect": expect, "may-repeat": ["get"]});
    lab.write("case.test.json", case.to_string());
    lab.test(&["case.test.json"]).ok();
}

fn make_download_step(url: &str) -> Json {
    json!({"uses": "download", "with": {"urls": url, "hash": sha256("object"), "to": "/out", "metadata-endpoint": "metadata.example"}})
}

/// Cuts its first response, which is of `first`, and then serves `second` in ranges whatever `If-Range` says.
fn start_changing_server(lab: &Lab, first: Reply, second: Vec<u8>, second_headers: Vec<(String, String)>) -> Server {
    let request_count = AtomicUsize::new(0);
    Server::raw(lab, move |request, stream| match request_count.fetch_add(1, SeqCst) {
        0 => send_part(&first, stream, 4000),
        _ => {
            let mut reply = ranged(request, &second);
            reply.headers.extend(second_headers.clone());
            reply.write(stream)
        }
    })
}

fn resume_sends_if_range_and_restarts_on_new_version() {
    let (old, new) = (noise(9000), vec![b'Z'; 9000]);
    for (name, value) in [("etag", "\"1\""), ("last-modified", "Mon, 01 Jan 2024 00:00:00 GMT")] {
        let lab = Lab::new();
        let first = Reply::new(200, &*old).header(name, value);
        let server = start_changing_server(&lab, first, old.clone(), vec![(name.into(), value.into())]);
        lab.run(&plan(&format!("urls: {}, hash: none, to: out", server.url("/file")))).ok();
        assert_holds(&lab, "out", &old);
        let [_, resumed] = &server.requests()[..] else { panic!("{:?}", server.requests()) };
        assert_eq!([resumed.header("range"), resumed.header("if-range")], [Some("bytes=4000-"), Some(value)]);
    }
    let lab = Lab::new();
    let server = start_changing_server(&lab, Reply::new(200, old).header("etag", "\"1\""), new.clone(), Vec::new());
    lab.run(&plan(&format!("urls: {}, hash: none, to: out", server.url("/file")))).ok();
    assert_holds(&lab, "out", &new);
}

fn resume_restarts_without_strong_validator() {
    let date = "Mon, 01 Jan 2024 00:00:00 GMT";
    for headers in [&[("etag", "W/\"1\"")][..], &[("last-modified", date), ("date", date)]] {
        let (lab, new) = (Lab::new(), vec![b'Z'; 9000]);
        let first = headers.iter().fold(Reply::new(200, noise(9000)), |reply, (name, value)| reply.header(name, value));
        let headers = first.headers.clone();
        let server = start_changing_server(&lab, first, new.clone(), headers);
        lab.run(&plan(&format!("urls: {}, hash: none, to: out", server.url("/file")))).ok();
        assert_holds(&lab, "out", &new);
        assert!(server.requests().iter().all(|request| request.header("range").is_none()));
    }
}

fn hash_mismatch_after_unconfirmed_resume_is_retried() {
    let (lab, new) = (Lab::new(), vec![b'Z'; 9000]);
    let server = start_changing_server(&lab, Reply::new(200, noise(9000)), new.clone(), Vec::new());
    lab.run(&plan(&format!("urls: {}, hash: {}, to: out", server.url("/file"), sha256(&new)))).ok();
    assert_holds(&lab, "out", &new);
}

/// The end of the connection ends each body. The first `truncated_count` responses are half of `body`.
fn start_unframed_server(lab: &Lab, body: Vec<u8>, truncated_count: usize) -> Server {
    let request_count = AtomicUsize::new(0);
    Server::raw(lab, move |_, stream| {
        let length = if request_count.fetch_add(1, SeqCst) < truncated_count { body.len() / 2 } else { body.len() };
        stream.write_all(&[b"HTTP/1.0 200 OK\r\n\r\n", &body[..length]].concat())
    })
}

fn truncated_body_without_length_is_retried() {
    let (lab, bytes) = (Lab::new(), noise(100_000));
    let server = start_unframed_server(&lab, bytes.clone(), 2);
    lab.run(&plan(&format!("urls: {}, hash: {}, to: out", server.url("/file"), sha256(&bytes)))).ok();
    assert_holds(&lab, "out", &bytes);
    lab.sh("tar -czf archive out");
    let server = start_unframed_server(&lab, std::fs::read(lab.path("archive")).unwrap(), 1);
    lab.run(&plan(&format!("urls: {}, hash: none, to: tree, extract: true", server.url("/archive")))).ok();
    assert_holds(&lab, "tree/out", &bytes);
}

fn wrong_body_without_length_fails_before_timeout() {
    let lab = Lab::new();
    let server = start_unframed_server(&lab, b"wrong".into(), 0);
    lab.run(&plan(&format!("urls: {}, hash: {}, to: out", server.url("/file"), sha256("right"))))
        .fails("get", "hash mismatch");
    assert_eq!((server.requests().len(), lab.exists("out")), (5, false));
}

fn retry_after_delays_host_and_sdk_retries() {
    let url = "https://dl.example/object";
    let webhook = json!({"uses": "webhook", "with": {"url": url, "method": "GET"}});
    let retried_step = json!({"uses": "webhook", "retries": 1, "with": {"url": url, "method": "GET", "wait": "1s"}});
    for step in [make_download_step(url), webhook, retried_step] {
        for headers in [
            json!({"retry-after": "40"}),
            json!({"retry-after": "Mon, 01 Jan 2024 00:00:40 GMT", "date": "Mon, 01 Jan 2024 00:00:00 GMT"}),
        ] {
            let first = json!([{"status": 429, "headers": headers, "times": 1}]);
            let http = json!([{"request": format!("GET {url}"), "first": first, "reply": {"body": "object"}}]);
            run_case(step.clone(), http, json!({"takes-at-least": "40s", "takes-at-most": "41s"}));
        }
    }
}

fn retry_after_beyond_limit_fails_without_retry() {
    let lab = Lab::new();
    let server = Server::start(&lab, |_| Reply::new(503, "").header("retry-after", "600"));
    lab.run(&format!("steps: {{report: {{uses: webhook, with: {{url: '{}'}}}}}}", server.url("/")))
        .fails("report", "whose Retry-After exceeds the limit of 1m");
    assert_eq!(server.requests().len(), 1);
}

fn step_retry_delays_have_jitter() {
    let lab = Lab::new();
    let steps: String =
        (0..8).map(|index| format!("  s{index}: {{uses: exec, retries: 1, with: {{command: ['false']}}}}\n")).collect();
    let run = lab.run(&format!("steps:\n{steps}")).exits(1);
    let delays: BTreeSet<&str> =
        run.stderr.lines().filter_map(|line| Some(line.split_once("trying again in ")?.1)).collect();
    assert!(delays.len() > 1, "{}", run.stderr);
}

fn simulated_retries_have_no_jitter() {
    let url = "https://dl.example/object";
    let webhook = json!({"uses": "webhook", "with": {"url": url, "method": "GET"}});
    for (step, shortest, longest) in [(make_download_step(url), "12700ms", "12750ms"), (webhook, "6400ms", "6600ms")] {
        let first = json!([{"status": 503, "times": 7}]);
        let http = json!([{"request": format!("GET {url}"), "first": first, "reply": {"body": "object"}}]);
        run_case(step, http, json!({"takes-at-least": shortest, "takes-at-most": longest}));
    }
}

fn identity_is_retried_until_ready() {
    let first = json!([{"status": 404, "until": "1m"}, {"status": 410, "until": "2m"}]);
    let url = "GET https://account.blob.core.windows.net/box/object";
    let http = json!([
        {"request": "GET http://metadata.example/*", "first": first, "reply": {"takes": "20s", "json": {"access_token": "marker-token"}}},
        {"request": url, "headers": {"authorization": "Bearer marker-token"}, "reply": {"body": "object"}},
        {"request": url, "reply": {"status": 404}},
    ]);
    run_case(make_download_step("azureblob://account/box/object"), http, json!({"files": {"/out": "object"}}));
}

fn missing_identity_fails_at_deadline() {
    let http = json!([
        {"request": "PUT http://metadata.example/*", "reply": {"body": "session-token"}},
        {"request": "GET http://metadata.example/*", "reply": {"status": 404}},
        {"request": "HEAD https://s3.us-east-1.amazonaws.com/*", "reply": {"status": 403}},
        {"request": "GET https://s3.us-east-1.amazonaws.com/*", "reply": {"status": 403}},
    ]);
    let steps = json!({"get": {"error": "having no identity: the instance's role"}});
    run_case(
        make_download_step("s3://bucket/object"),
        http,
        json!({"status": "failed", "steps": steps, "takes-at-least": "10m"}),
    );
}

fn s3_partition_follows_region() {
    let keys = json!({"AccessKeyId": "AKID", "SecretAccessKey": "marker-key", "Token": "marker-session"});
    let credentials = "GET http://metadata.example/latest/meta-data/iam/security-credentials/";
    for (region, domain) in [("eusc-de-east-1", "amazonaws.eu"), ("cn-north-1", "amazonaws.com.cn")] {
        let http = json!([
            {"request": "PUT http://metadata.example/*", "reply": {"body": "session-token"}},
            {"request": "GET http://metadata.example/latest/meta-data/placement/region", "reply": {"body": region}},
            {"request": credentials, "reply": {"body": "nodes"}},
            {"request": format!("{credentials}nodes"), "reply": {"json": keys}},
            {"request": format!("HEAD https://s3.{region}.{domain}/bucket/object")},
            {"request": format!("GET https://s3.{region}.{domain}/bucket/object"), "reply": {"body": "object"}},
        ]);
        let mut step = make_download_step("s3://bucket/object");
        run_case(step.clone(), http.clone(), json!({"files": {"/out": "object"}}));
        step["with"]["s3-region"] = region.into();
        run_case(step, http, json!({"files": {"/out": "object"}}));
    }
}

fn http_error_quotes_cause_from_body() {
    let lab = Lab::new();
    for (body, cause) in [
        ("{\n  \"message\": \"Bad credentials\"\n}", "Bad credentials"),
        ("{\n \"error\": {\"code\": 401, \"message\": \"Token expired\"}\n}", "Token expired"),
        ("{\"error\": \"invalid_request\",\n\"error_description\": \"No identity\"}", "invalid_request: No identity"),
        ("{\n\"errors\": [{\"code\": \"DENIED\", \"message\": \"no access\"}]}", "DENIED: no access"),
        ("{\n  \"ok\": false\n}", "{\"ok\":false}"),
        ("<?xml version=\"1.0\"?>\n<Error><Code>AccessDenied</Code><Message>No</Message></Error>", "AccessDenied: No"),
        ("<html>\n<head><title>Sign in</title></head></html>", "Sign in"),
    ] {
        let server = Server::start(&lab, move |_| Reply::new(401, body));
        let run = lab.run(&format!("steps: {{report: {{uses: webhook, with: {{url: '{}'}}}}}}", server.url("/")));
        assert_contains(&run.exits(1).error("report"), &format!("status 401 {cause}"));
    }
}

fn same_origin_redirect_keeps_url_credentials() {
    let lab = Lab::new();
    let server = Server::start(&lab, |request| match (&*request.path, request.header("authorization")) {
        ("/latest", _) => Reply::redirect(&format!("http://{}/v2", request.header("host").unwrap())),
        (_, Some("Basic bWU6cHc=")) => Reply::new(200, "object"),
        _ => Reply::new(401, ""),
    });
    lab.run(&plan(&format!("urls: '{}', hash: none, to: out", server.url("/latest").replace("//", "//me:pw@")))).ok();
    assert_eq!(lab.read("out"), "object");
}
