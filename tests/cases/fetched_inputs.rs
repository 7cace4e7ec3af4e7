//! Sidecars, seeds and metadata replies as people save them, and their limits. All on the simulated machine.

use serde_json::{Value as Json, json};

use crate::support::packing::{base64, latin1, saved_or_padded, utf16};
use crate::support::{Lab, assert_contains, sha256};

cases! {
    []:
        a_sidecar_gives_its_hash_or_the_cause,
        a_seed_gives_its_values_or_the_cause,
        ssh_keys_are_clean_lines_on_every_cloud,
        text_for_a_request_arrives_whole_or_is_refused;
}

#[track_caller]
fn assert_pass(cases: impl Iterator<Item = Json>) {
    let (lab, mut count) = (Lab::new(), 0);
    for mut case in cases {
        count += 1;
        case["version"] = 1.into();
        lab.write(&format!("{count:02}.test.yaml"), case.to_string());
    }
    assert_contains(&lab.test(&[]).ok().stdout, &format!("{count} passed"));
}

fn plan(uses: &str, with: Json) -> Json {
    json!({"steps": {"it": {"uses": uses, "with": with}}})
}

fn giving(outputs: &Json) -> Json {
    json!({"steps": {"it": {"outputs": outputs}}})
}

fn failing(cause: &str) -> Json {
    json!({"status": "failed", "steps": {"it": {"error": cause}}, "files": {"/out": {"absent": true}}})
}

fn a_sidecar_gives_its_hash_or_the_cause() {
    let case = |sidecar: &[u8], expect: Json| {
        let http = json!([
            {"request": "GET https://dl.example/caf%C3%A9%201.sha256", "reply": {"base64": base64(sidecar)}},
            {"request": "GET https://dl.example/caf%C3%A9%201", "reply": {"body": "right"}},
        ]);
        let with = json!({"urls": "https://dl.example/café 1", "hash": "sidecar", "to": "/out"});
        json!({"plan": plan("download", with), "http": http, "expect": expect})
    };
    let (hash, other) = (sha256("right"), sha256("other"));
    let sound = [
        format!("{}\n", hash.to_uppercase()),
        format!("{other}  café 1.asc\n{hash} *café 1\n"),
        format!("{other}  arm64/café 1\n{hash}  ./café 1\n"),
        format!("SHA256 (a) = {other}\nSHA256 (dist\\café 1) = {hash}\n"),
        format!("SHA256 hash of café 1:\n{hash}\nCertUtil: -hashfile command completed successfully.\n"),
    ];
    let sound = sound.iter().flat_map(|text| saved_or_padded(text));
    let [little, big] = utf16(&hash);
    let unsound = [
        (little, "UTF-16"),
        (big, "UTF-16"),
        (format!("\"{hash}\"").into(), "holds no SHA-256 hash"),
        (hash.clone().into_bytes()[1..].into(), "holds no SHA-256 hash"),
        ((hash.clone() + &"\n".repeat(1 << 20)).into(), "larger than 1 MiB, the limit"),
    ];
    let sound = sound.map(|text| case(text.as_bytes(), json!({"files": {"/out": "right"}})));
    assert_pass(sound.chain(unsound.map(|(bytes, cause)| case(&bytes, failing(cause)))));
}

fn a_seed_gives_its_values_or_the_cause() {
    let case = |meta_data: &[u8], expect: Json| {
        let files = json!({"/seed é/meta-data": {"base64": base64(meta_data)}, "/proc/cmdline": "ds=nocloud;s=file:///seed%20%C3%A9/"});
        json!({"plan": plan("cloud-nocloud", json!({})), "files": files, "expect": expect})
    };
    let clean = "instance-id: 007\nlocal-hostname: né\npublic-keys:\n  - ssh-rsa A\n  - ssh-rsa B\ntags:\n  role: no\n";
    let sound = [
        clean.into(),
        format!("instance-id: old\ntags: {{role: old}}\n{clean}"),
        "---\n'instance-id': \"007\"\nhostname: 'né'\npublic-keys: |\n  ssh-rsa A\n\n  ssh-rsa B\ntags: {role: \"no\"}\n".into(),
        "x: &x {instance-id: 007, hostname: old, k: &k [ssh-rsa A, ssh-rsa B], r: &r no}\nhostname: né\n<<: *x\npublic-keys: *k\ntags: {role: *r}\n".into(),
    ];
    let outputs =
        json!({"instance-id": "007", "hostname": "né", "ssh-keys": ["ssh-rsa A", "ssh-rsa B"], "tags": {"role": "no"}});
    let aliases = |first: &str, each: fn(usize) -> String| {
        (1..40).fold(format!("a0: &a0 {first}\n"), |text, n| text + &format!("a{n}: &a{n} [{}]\n", each(n - 1)))
    };
    let [little, big] = utf16(clean);
    let unsound = [
        (little[2..].into(), "not UTF-8 text"),
        (little, "not UTF-8 text"),
        (big, "not UTF-8 text"),
        (latin1(clean), "not UTF-8 text"),
        (format!("instance-id: a\0\n{clean}").into(), "not UTF-8 text"),
        ("a: &a [*a]".into(), "inside its own anchor"),
        (aliases("x", |n| format!("*a{n}, ").repeat(9)).into(), "aliases expand past 4 MiB, the limit"),
        (aliases("x", |n| format!("*a{n}")).into(), "deeper than 32 levels, the limit"),
        (format!("a:\n{}x", "- ".repeat(50_000)).into(), "deeper than 32 levels, the limit"),
        (format!("{clean}{}", "#".repeat(256 << 10)).into(), "larger than 256 KiB, the limit"),
    ];
    let sound = sound.iter().flat_map(|text| saved_or_padded(text)).map(|text| case(text.as_bytes(), giving(&outputs)));
    assert_pass(sound.chain(unsound.map(|(bytes, cause)| case(&bytes, failing(cause)))));
}

fn ssh_keys_are_clean_lines_on_every_cloud() {
    let keys = ["ssh-rsa A rené", "from=\"10.0.0.1\" ssh-rsa B"];
    let rule = |path: &str, mut reply: Json| {
        reply["headers"] = json!({"metadata-flavor": "Google"});
        json!({"request": path.replace(" /", " http://cloud.example/"), "reply": reply})
    };
    let case = |cloud: &str, rules: &[Json]| {
        let rules = [
            rules,
            &[
                rule("PUT /*", json!({"body": "the-token"})),
                rule("POST /*", json!({})),
                rule("GET /*", json!({"status": 404})),
            ],
        ];
        json!({"plan": plan(cloud, json!({"endpoint": "cloud.example"})), "http": rules.concat(), "expect": giving(&json!({"ssh-keys": keys}))})
    };
    let text = format!("{0}\n\n# old\n{1}\n{0}\n", keys[0], keys[1]);
    let aws = saved_or_padded(&text).map(|text| {
        let identity = json!({"instanceId": "i", "region": "r", "availabilityZone": "z"});
        let rules = [
            rule("GET /latest/dynamic/*", json!({"json": identity})),
            rule("GET /latest/meta-data/public-keys/", json!({"body": "0=my key\r\n"})),
            rule("GET /latest/meta-data/public-keys/0/openssh-key", json!({"body": text})),
        ];
        case("cloud-aws", &rules)
    });
    let azure = saved_or_padded(&text).map(|text| {
        let rules = [
            rule("GET /machine", json!({"body": "<Incarnation>1<ContainerId>c<InstanceId>i<"})),
            rule(
                "GET /metadata/instance",
                json!({"json": {"compute": {"vmId": "i", "publicKeys": [{"keyData": text}]}}}),
            ),
        ];
        case("cloud-azure", &rules)
    });
    let expired = "ssh-rsa C\tgoogle-ssh\t{\"expireOn\":\"2018-12-04T20:12:00+0000\"}";
    let gce = saved_or_padded(&format!("a:{}\n\n# b:old\nb: {}\nc:{expired}\n", keys[0], keys[1])).map(|text| {
        let rules = [
            rule("GET /computeMetadata/v1/instance/id", json!({"body": "1"})),
            rule("GET /computeMetadata/v1/instance/attributes/", json!({"json": {"ssh-keys": text}})),
        ];
        case("cloud-gce", &rules)
    });
    assert_pass(aws.chain(azure).chain(gce));
}

fn text_for_a_request_arrives_whole_or_is_refused() {
    let case = |url: &str, header: &str, sent: &str, expect: Json| {
        let with = json!({"urls": url, "hash": "none", "to": "/out", "headers": {"x-ours": header}});
        let headers = if url.starts_with("https") { json!({"x-ours": header}) } else { json!({}) };
        let http = json!([
            {"request": format!("GET {sent}"), "headers": headers, "reply": {"body": "right"}},
            {"request": "GET http://169.254.169.254/*", "reply": {"status": 404}},
        ]);
        json!({"plan": plan("download", with), "http": http, "expect": expect})
    };
    let (odd, url) = ("-n 'a' \"b\" %s $c \\", "https://dl.example/a");
    let arrives = [
        (url, url),
        ("https://dl.example/-o/it's \"$x\"/100%25?a=$b,c", "https://dl.example/-o/it's%20%22$x%22/100%25?a=$b,c"),
        ("gs://b/-é 'x'?$y#100%", "https://storage.googleapis.com/b/-%C3%A9%20%27x%27%3F%24y%23100%25"),
    ];
    let refused = ["https://dl.example/a\nhttps://dl.example/b", "https://dl.example/a\\b", "gs://b/a\tb"];
    let arrives = arrives.map(|(url, sent)| case(url, odd, sent, json!({"files": {"/out": "right"}})));
    let refusal = json!({"status": "refused", "errors": ["a URL cannot hold a line break"], "requests": []});
    let refused = refused.map(|url| case(url, odd, url, refusal.clone()));
    assert_pass(arrives.into_iter().chain(refused).chain([case(
        url,
        "a\r\nHost: b",
        url,
        failing("holds a line break"),
    )]));
}
