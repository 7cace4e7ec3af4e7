//! The `webhook` step.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Value as Json, json};

use crate::support::{Lab, Reply, Run, Server};

cases! {
    []:
        it_reports_a_failed_step_past_a_busy_server,
        a_refusal_fails_at_once_and_keeps_the_url_secret,
        an_error_leaves_out_the_urls_password,
        a_dry_run_calls_it_by_no_method;
}

fn it_reports_a_failed_step_past_a_busy_server() {
    let (lab, busy) = (Lab::new(), AtomicBool::new(true));
    let server = Server::start(&lab, move |_| Reply::new(if busy.swap(false, Relaxed) { 503 } else { 204 }, ""));
    let run = lab.run(&format!(
        r#"
steps:
  work: {{uses: exec, with: {{command: [sh, -c, 'echo "no \"luck\"" >&2; exit 3']}}}}
  report:
    uses: webhook
    after: [work]
    with: {{url: "{}", headers: {{x-key: k}}, json: {{count: 1, error: "${{{{ steps.work.error }}}}"}}}}
"#,
        server.url("/boot?id=1")
    ));
    assert_eq!(run.exits(1).status("report"), "changed");
    let [_, request] = &server.requests()[..] else { panic!("{:?}", server.requests()) };
    assert_eq!((&*request.method, &*request.path), ("POST", "/boot?id=1"));
    assert_eq!([request.header("content-type"), request.header("x-key")], [Some("application/json"), Some("k")]);
    let body: Json = serde_json::from_slice(&request.body).unwrap();
    assert_eq!(body, json!({"count": 1, "error": "sh exited with status 3: no \"luck\""}));
}

fn a_refusal_fails_at_once_and_keeps_the_url_secret() {
    let lab = Lab::new();
    let server = Server::start(&lab, |_| Reply::new(403, "revoked"));
    lab.write_plan(
        "secrets: {url: {env: HOOK}}\nsteps: {report: {uses: webhook, with: {url: '${{ secrets.url }}', body: hello}}}",
    );
    let run = Run::of(lab.run_command("plan.yaml").env("HOOK", server.url("/marker-77")))
        .fails("report", "status 403 revoked");
    assert!(!(run.stdout + &run.stderr).contains("marker-77"));
    assert_eq!(server.requests().iter().map(|request| &request.body[..]).collect::<Vec<_>>(), [b"hello"]);
}

fn an_error_leaves_out_the_urls_password() {
    let lab = Lab::new();
    let server = Server::start(&lab, |_| Reply::new(403, "revoked"));
    let url = server.url("/boot").replace("//", "//me:hunter2@");
    let run = lab.run(&format!("steps: {{report: {{uses: webhook, with: {{url: '{url}', body: hello}}}}}}"));
    let run = run.fails("report", &format!("{}: status 403", server.url("/boot")));
    assert!(!(run.stdout + &run.stderr).contains("hunter2"));
}

fn a_dry_run_calls_it_by_no_method() {
    let lab = Lab::new();
    let server = Server::start(&lab, |_| Reply::new(204, ""));
    for method in ["POST", "GET"] {
        lab.write_plan(&format!(
            "steps: {{report: {{uses: webhook, with: {{url: '{}', method: {method}}}}}}}",
            server.url("/")
        ));
        let step = lab.run_again(&["--dry-run"]).ok().json()["steps"]["report"].take();
        assert_eq!(
            json!([step["status"], step["changes"]]),
            json!(["changed", [format!("would call the webhook, by {method}")]])
        );
    }
    assert!(server.requests().is_empty());
}
