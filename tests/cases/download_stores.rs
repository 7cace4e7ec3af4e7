//! The `download` step against mocks of object stores and of the metadata services that open them.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::download::plan;
use crate::support::{Lab, Need, Reply, Run, Server, assert_contains, sha256};

cases! {
    []:
        s3_is_asked_in_the_buckets_region_with_the_instances_role,
        gcs_and_azure_get_the_machines_token,
        public_object_is_served_without_identity,
        a_metadata_outage_is_waited_out,
        a_missing_object_fails_at_once_though_the_metadata_service_is_down,
        metadata_is_granted_only_with_a_stores_url;
    [Need::Program("curl")]:
        the_s3_signature_is_the_one_that_curl_makes;
}

const KEYS: &str =
    r#"{"Code": "Success", "AccessKeyId": "AKID", "SecretAccessKey": "marker-key", "Token": "marker-session"}"#;

fn metadata(lab: &Lab) -> Server {
    Server::start(lab, |request| {
        let bearer = Reply::new(200, r#"{"access_token": "marker-bearer"}"#);
        let has = |name, value| request.header(name) == Some(value);
        match (&*request.method, request.path.split('?').next().unwrap()) {
            ("PUT", "/latest/api/token") if has("x-aws-ec2-metadata-token-ttl-seconds", "900") => {
                Reply::new(200, "marker-imds")
            }
            (_, "/computeMetadata/v1/instance/service-accounts/default/token") if has("metadata-flavor", "Google") => {
                bearer
            }
            (_, "/metadata/identity/oauth2/token") if has("metadata", "true") => bearer,
            _ if !has("x-aws-ec2-metadata-token", "marker-imds") => Reply::new(401, ""),
            (_, "/latest/meta-data/iam/security-credentials/") => Reply::new(200, "nodes\n"),
            (_, "/latest/meta-data/iam/security-credentials/nodes") => Reply::new(200, KEYS),
            (_, "/latest/meta-data/placement/region") => Reply::new(200, "us-west-2"),
            _ => Reply::new(404, ""),
        }
    })
}

fn fetching(url: &str, hash: &str, store: &Server, metadata: &Server) -> String {
    let endpoints = format!("store-endpoint: {}, metadata-endpoint: {}", store.url(""), metadata.url(""));
    plan(&format!("urls: '{url}', hash: {hash}, to: out, headers: {{x-ours: '1'}}, {endpoints}"))
}

fn s3_is_asked_in_the_buckets_region_with_the_instances_role() {
    let lab = Lab::new();
    let store = Server::start(&lab, |request| match request.header("authorization") {
        Some(signed) if signed.contains("/eu-west-1/s3/aws4_request") => match &*request.path {
            "/our.bucket/a%20b/c%2Bd" => Reply::new(200, "object"),
            "/our.bucket/a%20b/c%2Bd.sha256" => Reply::new(200, sha256("object")),
            _ => Reply::new(404, ""),
        },
        _ => Reply::new(301, "").header("x-amz-bucket-region", "eu-west-1"),
    });
    let (metadata, url) = (metadata(&lab), "s3://our.bucket/a b/c+d");
    lab.write_plan(&fetching(url, "sidecar", &store, &metadata));
    let run = lab.run_again(&["--verbose"]).ok();
    assert_eq!(lab.read("out"), "object");
    let requests = store.requests();
    assert_contains(requests[0].header("authorization").unwrap(), "/us-west-2/");
    assert!(requests.iter().all(|request| request.header("x-amz-security-token") == Some("marker-session")));
    assert!(requests.iter().all(|request| request.header("x-ours").is_none()));
    lab.run_again(&["--dry-run"]).unchanged();
    assert!(!(run.stderr + &run.stdout + &lab.sh("find state -type f -exec cat {} +")).contains("marker"));

    let asked = || store.requests().len() + metadata.requests().len();
    let before = asked();
    lab.run(&fetching(url, &sha256("object"), &store, &metadata)).unchanged();
    assert_eq!(asked(), before);
}

fn the_s3_signature_is_the_one_that_curl_makes() {
    let lab = Lab::new();
    let (store, metadata) = (Server::start(&lab, |_| Reply::new(200, "")), metadata(&lab));
    lab.run(&fetching("s3://bucket/some/key", "none", &store, &metadata)).ok();
    let ours = store.requests().pop().unwrap();
    let mut curl = lab.command("curl");
    curl.args([
        "-sf",
        "--aws-sigv4",
        "aws:amz:us-west-2:s3",
        "--user",
        "AKID:marker-key",
        &store.url("/bucket/some/key"),
    ]);
    for name in ["x-amz-content-sha256", "x-amz-date", "x-amz-security-token"] {
        curl.arg("-H").arg(format!("{name}: {}", ours.header(name).unwrap()));
    }
    Run::of(&mut curl).ok();
    assert_eq!(ours.header("authorization").unwrap(), store.requests().pop().unwrap().header("authorization").unwrap());
}

fn gcs_and_azure_get_the_machines_token() {
    let lab = Lab::new();
    let store = Server::start(&lab, |request| match request.header("authorization") {
        Some("Bearer marker-bearer") => {
            Reply::new(200, format!("{} {}", request.path, request.header("x-ms-version").is_some()))
        }
        _ => Reply::new(401, ""),
    });
    let metadata = metadata(&lab);
    for (url, served) in
        [("gs://bucket/a/b", "/bucket/a/b false"), ("azureblob://account/box/b", "/account/box/b true")]
    {
        lab.run(&fetching(url, &sha256(served), &store, &metadata)).ok();
        assert_eq!(lab.read("out"), served);
    }
}

fn public_object_is_served_without_identity() {
    let lab = Lab::new();
    let store = Server::start(&lab, |_| Reply::new(200, "object"));
    let metadata = Server::start(&lab, |_| Reply::new(404, ""));
    lab.run(&fetching("s3://bucket/public", "none", &store, &metadata)).ok();
    assert_eq!(lab.read("out"), "object");
}

fn a_metadata_outage_is_waited_out() {
    static REFUSALS: AtomicUsize = AtomicUsize::new(0);
    let lab = Lab::new();
    let store = Server::start(&lab, |request| match request.header("authorization") {
        Some(_) => Reply::new(200, "object"),
        None => Reply::new(401, REFUSALS.fetch_add(1, SeqCst).to_string()),
    });
    let metadata = Server::start(&lab, |_| {
        Reply::new(if REFUSALS.load(SeqCst) > 0 { 200 } else { 503 }, r#"{"access_token": "marker"}"#)
    });
    lab.run(&fetching("gs://bucket/key", "none", &store, &metadata)).ok();
    assert_eq!(lab.read("out"), "object");
}

fn a_missing_object_fails_at_once_though_the_metadata_service_is_down() {
    let lab = Lab::new();
    let (store, metadata) =
        (Server::start(&lab, |_| Reply::new(404, "")), Server::start(&lab, |_| Reply::new(503, "")));
    assert_contains(&lab.run(&fetching("gs://bucket/typo", "none", &store, &metadata)).exits(1).stderr, "status 404");
    assert_eq!((store.requests().len(), lab.exists("out")), (1, false));
}

fn metadata_is_granted_only_with_a_stores_url() {
    let lab = Lab::new();
    let (store, metadata) = (Server::start(&lab, |_| Reply::new(200, "")), metadata(&lab));
    for (url, granted) in [(&*store.url("/file"), false), ("s3://bucket/key", true)] {
        lab.write_plan(&fetching(url, "none", &store, &metadata));
        assert_eq!(lab.bootwright(&["check", "plan.yaml"]).ok().stdout.contains(&metadata.url("/")), granted);
    }
    lab.run(&fetching("s3://bucket", "none", &store, &metadata)).refused("write BUCKET/KEY");
    assert!(metadata.requests().is_empty());
}
