use base64::prelude::{BASE64_STANDARD, Engine};
use bootwright_fuzz::{fuzz, samples};

use crate::boot::packing::gzip;
use crate::plan;

fn fixture(name: &str) -> String {
    let text = samples("tests/fixtures/kops", |path| path.ends_with(&format!("/{name}.txt"))).concat();
    text.replace("@MIRROR@", "https://m").replace("@PROXY@", "http://p:3128").replace("@HASH@", &"5a".repeat(32))
}

/// A plan that is printed loads, and nothing of the script has become an expression in it.
fn import(input: &[u8]) -> bool {
    match super::import(input, None) {
        Ok(import) => {
            let (plan, problems) = plan::load_text(&import.plan, plan::fuzz::globals());
            assert_eq!(problems, [], "{}", import.plan);
            assert!(plan.steps.iter().all(|step| step.references().is_empty()), "{}", import.plan);
            true
        }
        Err(refusal) => {
            assert_ne!(refusal.line, Some(0), "{refusal:?}");
            false
        }
    }
}

#[test]
fn kops_script() {
    let script = fixture("current");
    let with_proxy = ["proxy", "proxy-old"].map(|name| script.replace("# proxy block", &fixture(name)));
    let packed = format!("echo {} | base64 -d | gzip -d > conf/a", BASE64_STANDARD.encode(gzip("a: b\n")));
    fuzz(
        "kops_script",
        with_proxy.into_iter().chain([script.replace("# more conf", &packed), fixture("flat"), fixture("compressed")]),
        import,
    );
}

#[test]
fn kops_wrapped() {
    let script = fixture("flat");
    let archive = format!(
        "Content-Type: multipart/mixed;\n boundary=\"B\"\n\n--B\nContent-Type: text/x-shellscript\n\n{script}\n\
         --B\nContent-Type: text/x-shellscript\nContent-Disposition: attachment; filename=\"a.sh\"\n\n#!/bin/sh\n a\n\n\
         --B\nContent-Type: text/x-shellscript\nContent-Transfer-Encoding: base64\n\nIyEvYmluL3No\n--B--\n"
    );
    let map = format!("nodes: |\n  {}", archive.replace('\n', "\n  "));
    fuzz("kops_wrapped", [BASE64_STANDARD.encode(gzip(&script)), archive, map], import);
}
