//! `oci://` and `https://` plugins, `plugin push` and `lock`, against Docker's registry.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::support::plugins::padded;
use crate::support::registry::{IDENTITY_TOKEN, LOGIN, REGISTRY, Registry};
use crate::support::{BOOTWRIGHT, Lab, Need, Reply, Run, Server, assert_contains, probe, sha256, wait_until};

cases! {
    []:
        an_unpinned_plugin_is_refused_without_a_request,
        a_url_is_pinned_by_the_lock_file_and_moved_only_by_lock,
        a_damaged_or_newer_lock_file_is_refused_and_kept,
        an_outage_is_waited_for_and_is_no_fault_of_the_plan,
        what_is_no_plugin_is_not_pinned,
        push_follows_redirects_and_keeps_credentials_at_origin,
        a_reply_without_end_is_cut_off;
    [Need::Root]:
        a_pin_travels_in_user_data_and_boot_waits_for_the_plugin;
    [REGISTRY]:
        a_pushed_plugin_has_the_wasm_layout_and_later_needs_no_registry,
        a_vendored_plugin_needs_no_registry_and_is_checked,
        a_password_comes_from_dockers_file_or_its_helper;
    [REGISTRY, Need::Program("openssl")]:
        a_token_is_fetched_with_or_without_credentials,
        identity_token_is_exchanged_for_access_token,
        https_is_verified;
}

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", sha256(bytes))
}

fn probe_bytes() -> Vec<u8> {
    fs::read(probe()).unwrap()
}

/// The step writes `out`.
fn plan(reference: &str) -> String {
    format!(
        "steps:\n  one: {{uses: '{reference}', with: {{tries: [[write, $DIR/out, done]]}}, allow: {{write: [out]}}}}\n"
    )
}

/// With Docker's files in the lab.
fn bootwright(lab: &Lab, arguments: &[&str]) -> Run {
    let path = format!("{}:{}", lab.dir().display(), std::env::var("PATH").unwrap());
    let run = Run::of(lab.command(BOOTWRIGHT).args(arguments).env("DOCKER_CONFIG", lab.dir()).env("PATH", path));
    for secret in ["marker-password", &BASE64_STANDARD.encode(LOGIN)] {
        assert!(!run.stderr.contains(secret) && !run.stdout.contains(secret), "{}", run.stderr);
    }
    run
}

fn push(lab: &Lab, reference: &str) -> Run {
    bootwright(lab, &["plugin", "push", probe().to_str().unwrap(), reference])
}

fn lock(lab: &Lab, arguments: &[&str]) -> Run {
    bootwright(lab, &[&["lock", "plan.yaml", "--state-dir", "state"], arguments].concat())
}

fn log_in(lab: &Lab, registry: &Registry, login: &str) {
    let auths = json!({"auths": {&registry.address: {"auth": BASE64_STANDARD.encode(login)}}});
    lab.write("config.json", auths.to_string());
}

/// Serves the lab's file `served`.
fn file_server(lab: &Lab) -> Server {
    lab.write("served", probe_bytes());
    let path = lab.path("served");
    Server::start(lab, move |_| Reply::new(200, fs::read(&path).unwrap()))
}

fn an_unpinned_plugin_is_refused_without_a_request() {
    let lab = Lab::new();
    let server = file_server(&lab);
    for reference in [server.url("/probe.wasm"), format!("oci://127.0.0.1:{}/probe:1", server.port)] {
        lab.run(&plan(&reference)).refused(&format!("{reference}: it is not pinned: run `bootwright lock`"));
    }
    assert!(server.requests().is_empty() && !lab.exists("state"));
}

fn a_url_is_pinned_by_the_lock_file_and_moved_only_by_lock() {
    let lab = Lab::new();
    let server = file_server(&lab);
    let url = server.url("/probe.wasm");
    lab.write_plan(&plan(&url));
    assert_eq!(lock(&lab, &[]).ok().stdout, format!("pinned {url}: probe 0.1.0, {}\n", digest(&probe_bytes())));
    let pinned = lab.read("plan.lock");
    lab.write("plan.lock", format!("\u{feff}{}", pinned.replace('\n', "\r\n")));
    assert_eq!(lock(&lab, &["--json"]).ok().json()["plugins"][&url]["status"], "unchanged");
    lab.write("served", padded(&probe_bytes(), 8));
    lab.run_again(&[]).refused("hash mismatch");
    lock(&lab, &["--keep"]).refused("hash mismatch");
    assert!(!lab.exists("out") && !lab.exists("state") && lab.read("plan.lock") == pinned);

    // The earlier plugin is gone, so all that the new one asks for is shown.
    assert_contains(&lock(&lab, &[]).ok().stdout, &lab.fill("before cannot be had\n    + write: [$DIR/out]"));
    lab.run_again(&[]).ok();
    assert_eq!(lab.read("out"), "done");

    // A new reference to a plugin of the same name is its update, and the cache has the earlier one.
    lab.write("served", probe_bytes());
    lab.write_plan(&plan(&server.url("/next.wasm")));
    assert_contains(&lock(&lab, &[]).ok().stdout, &format!("step one asks for nothing more\ndropped {url}\n"));
}

fn a_damaged_or_newer_lock_file_is_refused_and_kept() {
    let lab = Lab::new();
    let server = file_server(&lab);
    for (text, reason) in [("<<<<<<< ours", "plan.lock is damaged"), (r#"{"version": 2}"#, "plan.lock is of version 2")]
    {
        lab.write("plan.lock", text);
        lab.run(&plan(&server.url("/"))).refused(reason);
        lock(&lab, &[]).refused(reason);
        assert_eq!(lab.read("plan.lock"), text);
    }
    assert!(server.requests().is_empty());
}

fn an_outage_is_waited_for_and_is_no_fault_of_the_plan() {
    let lab = Lab::new();
    let down = Server::start(&lab, |_| Reply::new(503, ""));
    let pin = digest(&probe_bytes());
    for place in [down.url("/probe.wasm"), format!("oci://127.0.0.1:{}/probe", down.port)] {
        let run = lab.run(&format!("steps: {{one: {{uses: '{place}@{pin}', timeout: 1s}}}}")).exits(1);
        assert_contains(&run.stderr, &format!("step one: cannot fetch {place}"));
        assert_contains(run.stderr.lines().last().unwrap(), "status 503");
    }
    let failures = std::sync::Mutex::new(0..2);
    let shaky = Server::start(&lab, move |_| match failures.lock().unwrap().next() {
        Some(_) => Reply::new(503, ""),
        None => Reply::new(200, probe_bytes()),
    });
    lab.run(&plan(&format!("{}@{pin}", shaky.url("/")))).ok();
    assert_eq!(lab.read("out"), "done");
}

fn a_pin_travels_in_user_data_and_boot_waits_for_the_plugin() {
    let lab = Lab::with_firmware(&[]);
    let down = lab.path("down");
    let server =
        Server::start(&lab, move |_| if down.exists() { Reply::new(503, "") } else { Reply::new(200, probe_bytes()) });
    let step = format!("uses: '{}', timeout: 2s, with: {{tries: [[write, /out, done]]}}", server.url("/"));
    lab.write_plan(&format!("steps: {{one: {{{step}, allow: {{write: [/out]}}}}}}"));
    lock(&lab, &[]).ok();
    lab.seed("i-1", lab.user_data(&[]));
    lab.sh("rm plan.*; touch down");
    std::thread::scope(|scope| {
        let boot = scope.spawn(|| lab.bootwright(&["boot"]));
        wait_until("status tells of the outage", || {
            boot.is_finished() || lab.bootwright(&["status"]).stdout.contains("step one: cannot fetch")
        });
        lab.sh("rm down");
        assert_contains(&boot.join().unwrap().ok().stderr, "status 503");
    });
    assert_eq!(lab.read("/out"), "done");
}

fn what_is_no_plugin_is_not_pinned() {
    let lab = Lab::new();
    let image = json!({"config": {"mediaType": "application/vnd.oci.image.config.v1+json"}, "layers": []});
    let server = Server::start(&lab, move |_| Reply::new(200, image.to_string()));
    let container = format!("oci://127.0.0.1:{}/nginx:1", server.port);
    for (reference, reason) in [(server.url("/page"), "it is not WebAssembly"), (container, "it is no Wasm artifact")] {
        lab.write_plan(&plan(&reference));
        lock(&lab, &["--vendor"]).refused(reason);
    }
    assert_eq!(lab.sh("ls"), "plan.yaml");
}

fn a_reply_without_end_is_cut_off() {
    let lab = Lab::new();
    let server = Server::raw(&lab, |_, stream| {
        std::io::Write::write_all(stream, b"HTTP/1.1 200 OK\r\n\r\n")?;
        std::io::copy(&mut std::io::repeat(0), stream).map(drop)
    });
    lab.write_plan(&plan(&server.url("/")));
    let mut command = lab.command(BOOTWRIGHT);
    Run::of(command.args(["lock", "plan.yaml"]).env("TMPDIR", lab.dir())).refused("larger than 128 MiB");
    assert_eq!(lab.sh("ls -A"), "plan.yaml");
}

fn a_pushed_plugin_has_the_wasm_layout_and_later_needs_no_registry() {
    let lab = Lab::new();
    let registry = Registry::start(&lab);
    let pinned = push(&lab, &format!("oci://{}/acme/probe:1", registry.address)).ok().stdout.trim().to_owned();
    let pin = pinned.split_once('@').unwrap().1;
    let manifest = registry.json(pin);
    let (config, layer) = (registry.json(manifest["config"]["digest"].as_str().unwrap()), &manifest["layers"][0]);
    assert_eq!(manifest["config"]["mediaType"], "application/vnd.wasm.config.v0+json");
    assert_eq!([&layer["mediaType"], &config["architecture"], &config["os"]], ["application/wasm", "wasm", "wasip2"]);
    assert_eq!(config["layerDigests"], json!([layer["digest"]]));
    assert_eq!(config["component"]["exports"], json!(["describe", "grants", "run"]));
    assert!(fs::read(registry.stored(layer["digest"].as_str().unwrap())).unwrap().starts_with(b"\0asm\x0d"));

    // It is an outside plugin like any other.
    let wide = "steps:
      one: {uses: 'REFERENCE', with: {asks-to-read: [/etc]}, allow: {network: true}}
      two: {uses: files, with: {files: [{path: '${{ steps.one.results[0] }}', content: x}]}}";
    lab.write_plan(&wide.replace("REFERENCE", &pinned));
    bootwright(&lab, &["check", "--strict", "plan.yaml", "--state-dir", "state"])
        .refused("asks for more than the step allows")
        .refused("--strict: network")
        .refused("could steer it anywhere");
    assert!(!lab.exists("state"));

    lab.run(&plan(&pinned)).ok();
    let cached = format!("state/v1/cache/{}.wasm", pin.trim_start_matches("sha256:"));
    lab.write(&cached, "damaged");
    lab.run_again(&[]).unchanged();
    drop(registry);
    lab.sh("rm out");
    lab.run_again(&[]).ok();
    assert_eq!(lab.read("out"), "done");
}

fn a_vendored_plugin_needs_no_registry_and_is_checked() {
    let lab = Lab::new();
    let registry = Registry::start(&lab);
    let reference = format!("oci://{}/probe:1", registry.address);
    push(&lab, &reference).ok();
    lab.write_plan(&plan(&reference));
    lock(&lab, &[]).ok();
    let attempt =
        |arguments: &[&str]| bootwright(&lab, &[&["try", "plan.yaml"], arguments, &["--", "cat", "out"]].concat());
    attempt(&[]).refused("run `bootwright lock --keep --vendor`").refused("--online");
    assert!(attempt(&["--online"]).ok().stdout.starts_with("done"));

    lock(&lab, &["--vendor"]).ok();
    let first = lab.sh("ls plan.vendor");
    lab.write("plan.vendor/notes", "mine");
    lab.sh("printf x | tee -a plan.vendor/*.wasm");
    lab.run_again(&[]).refused(".wasm has changed: hash mismatch");
    lock(&lab, &["--keep", "--vendor"]).ok();
    drop(registry);
    assert!(attempt(&[]).ok().stdout.starts_with("done") && !lab.exists("out"));
    lab.write("one.test.yaml", "version: 1\nplan: plan.yaml\nexpect: {files: {out: done}}");
    lab.test(&[]).ok();
    lab.sh("printf ' ' | tee -a plan.vendor/*.json");
    lab.run_again(&[]).refused(".json has changed: hash mismatch");

    lab.write_plan("steps: {}");
    assert_eq!(lock(&lab, &[]).ok().stdout, format!("dropped {reference}\n"));
    assert_eq!((first.lines().count(), &*lab.sh("ls plan.vendor")), (2, "notes"));
}

fn a_password_comes_from_dockers_file_or_its_helper() {
    let lab = Lab::new();
    let registry = Registry::with_passwords(&lab);
    let reference = format!("oci://{}/probe:1", registry.address);
    lab.write_plan(&plan(&reference));
    lock(&lab, &[]).refused("config.json has no credentials for 127.0.0.1").refused("docker login");
    log_in(&lab, &registry, "ops:wrong");
    lock(&lab, &[]).refused("The credentials are wrong");
    log_in(&lab, &registry, LOGIN);
    lock(&lab, &[]).refused("status 404");
    push(&lab, &reference).ok();
    lab.write("config.json", json!({"credHelpers": {&registry.address: "lab"}}).to_string());
    lock(&lab, &[]).refused("cannot run docker-credential-lab");
    let answer = json!({"Username": "ops", "Secret": "marker-password"});
    lab.write("helper", format!("#!/bin/sh\n[ \"$1 $(cat)\" = 'get {}' ] && echo '{answer}'", registry.address));
    lab.sh("install helper docker-credential-lab");
    lock(&lab, &[]).ok();
}

fn a_token_is_fetched_with_or_without_credentials() {
    let lab = Lab::new();
    let registry = Registry::with_tokens(&lab);
    let [public, private] = ["public", "private"].map(|name| format!("oci://{}/{name}:1", registry.address));
    log_in(&lab, &registry, LOGIN);
    let pins =
        [&public, &private].map(|reference| push(&lab, reference).ok().stdout.split_once('@').unwrap().1.to_owned());
    assert_eq!(pins[0], pins[1]);
    lab.write_plan(&plan(&private));
    lock(&lab, &[]).ok();
    lab.sh("rm config.json");
    lock(&lab, &[]).refused("has no credentials");
    assert_contains(
        &bootwright(&lab, &["plugin", "inspect", &public]).ok().stdout,
        &format!("probe 0.1.0 {}", pins[0]),
    );
}

fn identity_token_is_exchanged_for_access_token() {
    let lab = Lab::new();
    let registry = Registry::with_tokens(&lab);
    let reference = format!("oci://{}/private:1", registry.address);
    // `az acr login` stores a placeholder user with no password beside the token.
    let auth = BASE64_STANDARD.encode("00000000-0000-0000-0000-000000000000:");
    let config =
        |token: &str| json!({"auths": {&registry.address: {"auth": auth, "identitytoken": token}}}).to_string();
    lab.write("config.json", config(IDENTITY_TOKEN));
    push(&lab, &reference).ok();
    lab.write_plan(&plan(&reference));
    lab.write("config.json", config("expired"));
    lock(&lab, &[]).refused("The credentials are wrong");

    lab.write("config.json", json!({"credsStore": "lab"}).to_string());
    lab.write("helper", format!("#!/bin/sh\necho '{}'", json!({"Username": "<token>", "Secret": IDENTITY_TOKEN})));
    lab.sh("install helper docker-credential-lab");
    lock(&lab, &[]).ok();
}

fn push_follows_redirects_and_keeps_credentials_at_origin() {
    let lab = Lab::new();
    let backend = Server::start(&lab, |request| match &*request.method {
        "POST" => Reply::new(202, "").header("location", "session?state=1"),
        _ if request.path.starts_with("/region/") => {
            Reply::new(308, "").header("location", &request.path.replace("/region/", "/store/"))
        }
        _ => Reply::new(201, ""),
    });
    let region = backend.url("/region");
    let front = Server::start(&lab, move |request| match request.header("authorization") {
        Some("Bearer marker-password") => Reply::new(307, "").header("location", &format!("{region}{}", request.path)),
        _ => Reply::new(401, "").header("www-authenticate", "Bearer realm=\"/token\""),
    });
    let address = format!("127.0.0.1:{}", front.port);
    lab.write("config.json", json!({"auths": {&address: {"registrytoken": "marker-password"}}}).to_string());
    push(&lab, &format!("oci://{address}/probe:1")).ok();

    let requests = backend.requests();
    assert!(requests.iter().all(|request| request.header("authorization").is_none()));
    let stored: Vec<_> = requests.iter().filter(|request| request.path.starts_with("/store/")).collect();
    let [plugin, _config, manifest] = stored[..] else { panic!("{} uploads", stored.len()) };
    let hash = sha256(&plugin.body);
    assert_eq!(plugin.path, format!("/store/v2/probe/blobs/uploads/session?state=1&digest=sha256%3A{hash}"));
    assert!(plugin.body.starts_with(b"\0asm"));
    assert_eq!((&*manifest.method, &*manifest.path), ("PUT", "/store/v2/probe/manifests/1"));
}

fn https_is_verified() {
    let lab = Lab::new();
    let plain = Registry::start(&lab);
    let pinned = push(&lab, &format!("oci://{}/probe:1", plain.address)).ok().stdout;
    let blob = plain.json(pinned.trim().split_once('@').unwrap().1)["layers"][0]["digest"].take();
    drop(plain);
    let (secure, blob) = (Registry::with_tls(&lab), blob.as_str().unwrap());
    lab.write_plan(&plan(&format!("https://{}/v2/probe/blobs/{blob}@{blob}", secure.address)));
    lab.run_again(&[]).refused("certificate");
    Run::of(lab.run_command("plan.yaml").env("SSL_CERT_FILE", "cert.pem")).ok();
    assert_eq!(lab.read("out"), "done");
}
