//! User-data as people save and pack it, its limits, and the text in the installer.

use crate::support::packing::{archive, base64, gzip, latin1, saved_or_padded, utf16, wrapped_base64};
use crate::support::{Lab, Need, Reply, Run, Server, assert_contains};

cases! {
    []:
        a_url_that_the_installer_cannot_keep_is_refused;
    [Need::Root]:
        a_plan_runs_however_it_was_saved_and_packed,
        a_plan_that_cannot_be_read_fails_the_boot_with_the_cause,
        what_only_mentions_steps_is_no_plan,
        odd_names_and_values_travel_with_the_plan;
    [Need::Root, Need::Program("curl"), Need::Program("wget")]:
        the_installer_keeps_its_url_as_text;
}

const PLAN: &str = "\
version: 1
vars: {a: &word 'héllo', b: *word}
\"steps\":
  greet:
    uses: files
    with: {files: [{path: /greeting, content: \"${{ vars.b }}\"}]}
";
const IN_BASE64: &str = "plain\r\nContent-Transfer-Encoding: base64";

fn boot(lab: &Lab, user_data: impl AsRef<[u8]>) -> Run {
    let _ = std::fs::remove_file(lab.path("/greeting"));
    lab.seed("i-1", user_data);
    lab.bootwright(&["boot", "--cloud", "cloud-nocloud"])
}

fn bundle(files: &str) -> String {
    format!("#bootwright-bundle 1\n{{\"plan.yaml\": {{\"text\": {PLAN:?}, \"mode\": 384}}{files}}}\n")
}

fn beside_a_script(kind: &str, text: &str) -> String {
    archive(&[("first.sh", "x-shellscript", "#!/bin/sh\nsteps: none\n"), ("plan.yaml", kind, text)])
}

fn nested(text: &str, depth: usize) -> String {
    let wrap = |inner, level| {
        format!("Content-Type: multipart/mixed; boundary=b{level}_\n\n--b{level}_\n{inner}\n--b{level}_--\n")
    };
    (0..depth).fold(format!("Content-Type: text/plain\n\n{text}"), wrap)
}

fn a_plan_runs_however_it_was_saved_and_packed() {
    let lab = Lab::isolated();
    let texts =
        [PLAN.into(), bundle(""), wrapped_base64(PLAN), wrapped_base64(gzip(PLAN)), beside_a_script("plain", PLAN)];
    let more = [
        base64(PLAN),
        base64(gzip(PLAN)).trim_end_matches('=').into(),
        format!("\"{}\"\n", base64(gzip(PLAN))),
        base64(base64(gzip(PLAN))),
        format!("#cloud-init is not needed\n## template for workers\n{PLAN}"),
        format!("\n{}", bundle("")),
        beside_a_script(IN_BASE64, &wrapped_base64(gzip(bundle("")))),
        beside_a_script("cloud-config", &PLAN.replace("\"steps\"", "steps")),
        nested(PLAN, 3),
    ];
    let texts = texts.iter().flat_map(|text| saved_or_padded(text)).chain(more).map(String::into_bytes);
    let packed = [gzip(PLAN), gzip(gzip(PLAN)), gzip(base64(gzip(PLAN))), gzip(beside_a_script("plain", PLAN))];
    for user_data in texts.chain(packed) {
        let run = boot(&lab, &user_data);
        assert!(lab.exists("/greeting"), "{}\n{}", String::from_utf8_lossy(&user_data), run.stderr);
        assert_eq!((run.code, &*lab.read("/greeting")), (Some(0), "héllo"));
    }
}

fn a_plan_that_cannot_be_read_fails_the_boot_with_the_cause() {
    let lab = Lab::isolated();
    let (plain, packed) = (PLAN.replace("\"steps\"", "steps"), base64(gzip(PLAN)));
    let ([little, big], bomb) = (utf16(PLAN), wrapped_base64(gzip(vec![b'#'; 3 << 20])));
    let from_the_step: [(Vec<u8>, &str); 10] = [
        (little.clone(), "is UTF-16"),
        (big, "is UTF-16"),
        (gzip(&little), "is UTF-16"),
        (utf16(&packed)[0].clone(), "is UTF-16"),
        (little[2..].into(), "is a plan, but not UTF-8"),
        (latin1(PLAN), "is a plan, but not UTF-8"),
        (latin1(&beside_a_script("plain", PLAN)), "is a plan, but not UTF-8"),
        (packed.replacen('A', "?", 1).into(), "damaged base64"),
        (gzip(vec![b'#'; 4 << 20]), "more than 768 KiB, the limit"),
        ((0..5).fold(PLAN.into(), |bytes, _| gzip(bytes)), "gzipped more than 4 times, the limit"),
    ];
    let from_the_host = [
        (base64(&little), "a plan that is not UTF-8"),
        (base64(PLAN) + "…", "bad base64"),
        (
            beside_a_script("plain\r\nContent-Transfer-Encoding: quoted-printable", &plain),
            "encoded as quoted-printable",
        ),
        (beside_a_script("plain", PLAN).replace("--CUT--", ""), "cut short"),
        (format!("Content-Type: text/plain\n{plain}"), "a blank line must end its headers"),
        (archive(&[("a", "plain", PLAN), ("b", "plain", PLAN)]), "two plans"),
        (nested(PLAN, 2_000), "more than 8 layers"),
        (archive(&[("a", IN_BASE64, &*bomb); 3]), "decompress to more than 8 MiB, the limit"),
        (bundle("").replace(" 1\n", " 2\n"), "bundles of version 1, not \"2\""),
        (bundle(r#", "files/a": {"base64": "?", "mode": 0}"#), "\"files/a\" is bad base64"),
        (bundle(r#", "files/a": {"text": 1, "mode": 0}"#), "the bundle is damaged: invalid type"),
        (bundle(r#", "files/../a": {"text": "", "mode": 0}"#), "it holds the path \"files/../a\""),
        (bundle(r#", "files/a": {"text": "", "mode": 0}, "files/a/b": {"mode": 0}"#), "it holds the path \"files/a\""),
    ];
    let from_the_step = from_the_step.map(|(bytes, cause)| (bytes, cause, 1));
    for (user_data, cause, code) in
        from_the_step.into_iter().chain(from_the_host.map(|(text, cause)| (text.into(), cause, 2)))
    {
        let run = boot(&lab, user_data);
        assert_contains(&run.stderr, cause);
        run.exits(code);
        assert!(!lab.exists("/greeting") && !lab.exists("/etc/bootwright/user-data"), "{cause}");
    }
}

fn what_only_mentions_steps_is_no_plan() {
    let lab = Lab::isolated();
    let script = "#!/bin/sh\n# é\ncat <<END\nsteps: none\nEND\n";
    for user_data in [
        latin1(script),
        base64(script).into(),
        "c2VjcmV0LXRva2Vu".into(),
        beside_a_script("cloud-config", "write_files:\n  - content: |\n      steps: []\n").into(),
        beside_a_script(IN_BASE64, &base64(gzip(script))).into(),
        "MIME-Version: 1.0\nnonsense".into(),
    ] {
        assert_contains(&boot(&lab, user_data).ok().stderr, "no plan");
    }
}

fn odd_names_and_values_travel_with_the_plan() {
    let lab = Lab::isolated();
    let (directory, value) = ("-é 'x' ${{ y }} %s", "-n 'a' \"b\" %s $c $${{ d }} \\\n\u{85}\x7f\u{9b}é\u{1f600}");
    let plan = "vars: {v: x}\nsteps: {a: {uses: files, with: {files: [{path: /greeting, content: '${{ vars.v }}'}, {path: /copy, from: ../é b}]}}}";
    lab.write(&format!("{directory}/plan.yaml"), format!("version: 1\n{plan}"));
    lab.write("é b", "a\r\n");
    let packed =
        lab.bootwright(&["user-data", &format!("./{directory}/plan.yaml"), "--var", &format!("v={value}")]).ok();
    boot(&lab, packed.stdout).ok();
    assert_eq!([lab.read("/greeting"), lab.read("/copy")], [value, "a\r\n"]);

    lab.write("plan.yaml", format!("#include nothing here\n{PLAN}"));
    boot(&lab, lab.user_data(&[])).ok();
    assert_eq!(lab.read("/greeting"), "héllo");
    lab.sh("mkdir tree; touch tree/$'\\351'");
    assert_contains(
        &lab.bootwright(&["user-data", "plan.yaml", "--file", "tree"]).exits(1).stderr,
        "its name is not UTF-8",
    );
}

fn a_url_that_the_installer_cannot_keep_is_refused() {
    let lab = Lab::new();
    lab.write("plan.yaml", PLAN);
    for (url, cause) in [
        ("http://127.0.0.1:1/a\nreboot", "cannot hold a line break"),
        ("http://127.0.0.1:1/a\\b", "cannot hold a line break, a tab or `\\`"),
        ("-o/etc/passwd", "relative URL"),
        ("s3://bucket/bootwright", "cannot fetch s3: URLs"),
    ] {
        assert_eq!(
            lab.bootwright(&["user-data", "plan.yaml", &format!("--binary-url={url}")]).refused(cause).stdout,
            ""
        );
    }
}

/// A script stands in for the binary, and keeps the plan that it is given.
fn the_installer_keeps_its_url_as_text() {
    const BINARY: &str = "#!/bin/sh\ncat \"$3\" >/run/given\n";
    let lab = Lab::isolated();
    let plan = format!("{PLAN}# '$(touch /run/ran)' %s \\n\n");
    lab.write("plan.yaml", &plan);
    lab.sh("mkdir no-curl; for name in wget sha256sum base64 gzip mkdir chmod rm cat; do ln -s $(command -v $name) no-curl; done");
    let server =
        Server::start(&lab, |request| Reply::new(if request.path.starts_with("/gone") { 404 } else { 200 }, BINARY));
    let write_installer = |url: &str| {
        let hash = crate::support::sha256(BINARY).to_uppercase();
        lab.write("installer", lab.user_data(&["--binary-url", url, "--binary-sha256", &hash]));
    };
    for (written, sent) in [
        ("/it's/$(id)/$HOME;a&b", "/it's/$(id)/$HOME;a&b"),
        ("/-o/é \"x\"/100%25/%s", "/-o/%C3%A9%20%22x%22/100%25/%s"),
        ("/b?a[1-3]={x,y}&c=`id`&d='", "/b?a[1-3]={x,y}&c=`id`&d=%27"),
    ] {
        write_installer(&server.url(written));
        for shell in ["sh", "bash", "PATH=$DIR/no-curl /bin/sh"] {
            let earlier = server.requests().len();
            lab.sh(&format!("rm -f /run/given; timeout 30 env {shell} installer"));
            // wget escapes more than curl does.
            let decoded = |path: &str| percent_encoding::percent_decode_str(path).decode_utf8_lossy().into_owned();
            let paths: Vec<_> = server.requests()[earlier..].iter().map(|request| decoded(&request.path)).collect();
            assert_eq!(
                (paths, lab.read("/run/given"), lab.exists("/run/ran")),
                (vec![decoded(sent)], plan.clone(), false),
                "{shell}"
            );
        }
    }
    write_installer(&server.url("/gone?sig=marker").replace("://", "://me:marker@"));
    let said = lab.sh("mkdir stop; ln -s /bin/false stop/sleep; ! PATH=$DIR/stop:$PATH sh installer 2>&1");
    assert!(said.contains(&format!("from {};", server.url("/gone"))) && !said.contains("marker"), "{said}");
}
