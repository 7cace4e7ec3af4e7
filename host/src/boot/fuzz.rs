use std::path::{Component, Path};

use base64::prelude::{BASE64_STANDARD, Engine};
use bootwright_fuzz::{as_text, fuzz};

use super::bundle::Bundle;
use super::packing::gzip;
use super::user_data::plan_in;

const PLAN: &str = "version: 1\nsteps: {}\n";
const BUNDLE: &str = r#"#bootwright-bundle 1
{"files":{"mode":493},"files/a/b":{"base64":"/w==","mode":420},"plan.yaml":{"text":"version: 1","mode":384}}"#;

/// The plan that is found is found again in itself, as when `install` reads what `user-data` wrote.
#[test]
fn user_data() {
    let packed = BASE64_STANDARD.encode(gzip(PLAN));
    let archive = format!(
        "MIME-Version: 1.0\r\nContent-Type: multipart/mixed;\n boundary=\"B\"\n\n\
         --B\nContent-Type: text/cloud-config\n\na: {{steps: 1}}\n--B\nContent-Type: multipart/mixed; boundary=C\n\n\
         --C\nContent-Transfer-Encoding: base64\n\n{packed}\n--C--\n--B--\n"
    );
    fuzz("user_data", [PLAN, BUNDLE, &packed, &BASE64_STANDARD.encode(&archive), &archive], |bytes| {
        as_text(bytes, |text| {
            let Ok(Some(plan)) = plan_in(text) else { return false };
            assert_eq!(plan_in(&plan).unwrap(), Some(plan));
            true
        })
    });
}

/// No name leaves the plan's directory, and a bundle comes back from its own text as it was.
#[test]
fn bundle() {
    let lone = "#bootwright-bundle 1\n{\"plan.yaml\":{\"text\":\"#!a\\nsteps:\",\"mode\":384}}";
    fuzz("bundle", [BUNDLE, PLAN, lone], |bytes| {
        as_text(bytes, |text| {
            let Ok(bundle) = Bundle::from_text(text) else { return false };
            let mut parts = bundle.names().flat_map(|name| Path::new(name).components());
            assert!(parts.all(|part| matches!(part, Component::Normal(_))));
            let text = bundle.to_text();
            assert_eq!(Bundle::from_text(&text).unwrap().to_text(), text);
            true
        })
    });
}
