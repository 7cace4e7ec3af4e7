//! The cloud steps, against mocks. Every plan that runs names an `endpoint` for each cloud with a service.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use serde_json::{Value as Json, json};

use crate::support::clouds::{Cloud, TOKEN};
use crate::support::packing::{base64, gzip};
use crate::support::{Lab, Need, Reply, Run, Server, assert_contains};

cases! {
    []:
        every_cloud_gives_the_same_outputs_past_a_proxy,
        plain_gzip_and_base64_user_data_give_the_same_text,
        damaged_or_endless_user_data_is_an_error_and_binary_is_null,
        user_data_is_masked_whole_and_its_lines_are_not,
        unwanted_user_data_is_not_fetched,
        throttling_and_early_errors_are_retried,
        a_failed_fetch_is_never_absent_user_data,
        aws_renews_a_refused_token,
        aws_falls_back_to_v1_and_names_a_disabled_service,
        gce_keys_follow_blocking_and_expiry,
        gce_refuses_a_reply_from_another_server,
        azure_reports_ready_even_while_its_metadata_is_down,
        azure_retries_wire_server_client_errors,
        a_wrong_disk_name_says_what_is_wanted,
        check_shows_the_default_addresses_and_no_credential_path;
    [Need::Root]:
        the_firmware_picks_the_cloud,
        elsewhere_every_cloud_skips_without_a_request,
        older_ec2_hosts_are_told_by_their_uuid,
        azure_disks_follow_the_rules_that_the_image_ships,
        an_outage_is_not_a_new_instance;
}

const USER_DATA: &str = "version: 1\nsteps: {} # a long line, with marker-é\n";

/// Also copies the user-data to a file, where it is not masked.
fn run(lab: &Lab, cloud: Cloud, server: &Server, with: &str, keys: &str) -> Run {
    lab.run(&format!(
        r#"
steps:
  cloud: {{uses: cloud-{}, with: {{endpoint: "{}", {with}}}, {keys}}}
  copy: {{uses: files, with: {{files: [{{path: copy, content: "${{{{ steps.cloud.user-data ?? 'none' }}}}"}}]}}}}
"#,
        cloud.name(),
        server.url("/")
    ))
}

fn run_list(lab: &Lab, server: &Server, with: &str) -> Run {
    let url = server.url("");
    let endpoint = json!({"aws": url, "gce": url, "azure": url, "nocloud": url});
    lab.run(&format!("steps: {{cloud: {{uses: cloud, with: {{endpoint: {endpoint}, {with}}}}}}}"))
}

fn every_cloud_gives_the_same_outputs_past_a_proxy() {
    let expected = [
        json!(["i-0abc", "ip-10-0-0-1.eu-west-1.compute.internal", "eu-west-1", "eu-west-1b", "10.0.0.1"]),
        json!(["4520031799277581759", "node-1.c.acme.internal", "europe-west4", "europe-west4-a", "10.0.0.2"]),
        json!(["02aab8a4-74ef-476e-8182-f6d2ba4166a6", "set000003", "westeurope", null, "10.0.0.3"]),
        json!(["iid-1", "lab-1", null, null, "10.0.0.4"]),
    ];
    for (cloud, facts) in Cloud::ALL.into_iter().zip(expected) {
        let lab = Lab::new();
        let (server, proxy) = (cloud.mock().serve(&lab), Server::start(&lab, |_| Reply::new(502, "")));
        run(&lab, cloud, &server, "disks: {ours: /dev/disk/by-label/x, theirs: {hetzner: 1}}", "").ok();
        let again = Run::of(lab.run_command("plan.yaml").env("http_proxy", proxy.url(""))).unchanged();
        let keys = json!([cloud.ssh_key()]);
        let (keys_by_user, default_user_keys) =
            if cloud == Cloud::Gce { (json!({"admin": keys}), json!([])) } else { (json!({}), keys) };
        let outputs = json!({
            "ssh-keys-by-user": keys_by_user, "default-user-ssh-keys": default_user_keys,
            "name": cloud.name(), "instance-id": facts[0], "hostname": facts[1], "region": facts[2], "zone": facts[3],
            "private-ip": facts[4], "ssh-keys": [cloud.ssh_key()], "tags": {"role": "worker"}, "user-data": null,
            "disks": {"ours": "/dev/disk/by-label/x"},
        });
        assert_eq!(again.json()["steps"]["cloud"]["outputs"], outputs);
        assert!(proxy.requests().is_empty());
        let earlier = server.requests().len();
        assert_eq!(lab.run_again(&["--dry-run"]).unchanged().json()["steps"]["cloud"]["outputs"], outputs);
        assert!(server.requests()[earlier..].iter().all(|request| request.method != "POST"));
    }
}

fn plain_gzip_and_base64_user_data_give_the_same_text() {
    let packed = gzip(USER_DATA.as_bytes());
    let encoded = base64(&packed);
    let wrapped = format!("{}\r\n{}\r\n", &encoded[..20], &encoded[20..]);
    for cloud in Cloud::ALL {
        let lab = Lab::new();
        for form in [format!("\u{feff}{USER_DATA}").as_bytes(), &packed, wrapped.as_bytes()] {
            run(&lab, cloud, &cloud.mock().with_user_data(form).serve(&lab), "", "").ok();
            assert_eq!(lab.read("copy"), USER_DATA, "{cloud:?}");
            lab.sh("rm copy");
        }
    }
}

fn damaged_or_endless_user_data_is_an_error_and_binary_is_null() {
    let lab = Lab::new();
    let given = |bytes: &[u8]| run(&lab, Cloud::Aws, &Cloud::Aws.mock().with_user_data(bytes).serve(&lab), "", "");
    let packed = gzip(USER_DATA.as_bytes());
    given(&packed[..packed.len() - 6]).fails("cloud", "the user-data is damaged gzip");
    given(&gzip(vec![b'a'; 20 << 20])).fails("cloud", "unpacks to more than 768 KiB");
    assert!(!lab.exists("copy"));
    assert_contains(&given(b"\xff\x01").ok().stderr, "the user-data is not UTF-8 text");
    assert_eq!(lab.read("copy"), "none");
}

fn user_data_is_masked_whole_and_its_lines_are_not() {
    let lab = Lab::new();
    let server = Cloud::Aws.mock().with_user_data("an innocent line of the plan\npassword: marker-41\n").serve(&lab);
    lab.write_plan(&format!(
        r#"
instance: ${{{{ steps.cloud.instance-id }}}}
steps:
  cloud: {{uses: cloud-aws, when: once, with: {{endpoint: "{}"}}}}
  all: {{uses: exec, with: {{command: [echo, "${{{{ steps.cloud.user-data }}}}"]}}}}
  line: {{uses: exec, needs: [cloud], with: {{command: [echo, an innocent line of the plan]}}}}
"#,
        server.url("")
    ));
    let run = lab.run_again(&["--verbose"]).ok();
    assert_eq!(
        (run.output("all", "stdout"), run.output("line", "stdout")),
        (json!("***\n"), json!("an innocent line of the plan"))
    );
    let everything = [run.stdout, run.stderr, lab.sh("find state -type f -exec cat {} +")].concat();
    assert!(!everything.contains("marker-41") && !everything.contains(TOKEN), "{everything}");
}

fn unwanted_user_data_is_not_fetched() {
    for cloud in Cloud::ALL {
        let lab = Lab::new();
        let server = cloud.mock().with_user_data(USER_DATA).serve(&lab);
        run(&lab, cloud, &server, "user-data: false", "").ok();
        assert_eq!(lab.read("copy"), "none");
        assert!(!server.requests().iter().any(|request| request.path.contains("user")), "{cloud:?}");
    }
}

fn throttling_and_early_errors_are_retried() {
    let statuses = [[429, 401, 503], [408, 429, 500], [410, 429, 404], [503, 429, 500]];
    for (cloud, statuses) in Cloud::ALL.into_iter().zip(statuses) {
        let (lab, mock, count) = (Lab::new(), cloud.mock().with_user_data(USER_DATA), AtomicUsize::new(0));
        let server = Server::start(&lab, move |request| {
            let failure = (!request.path.starts_with("/machine")).then(|| statuses.get(count.fetch_add(1, Relaxed)));
            failure.flatten().map_or_else(|| mock.answer(request), |status| Reply::new(*status, ""))
        });
        run(&lab, cloud, &server, "", "").ok();
        assert_eq!(lab.read("copy"), USER_DATA);
    }
}

fn a_failed_fetch_is_never_absent_user_data() {
    std::thread::scope(|scope| {
        for (cloud, status) in Cloud::ALL.into_iter().zip([401, 503, 410, 500]) {
            scope.spawn(move || {
                let lab = Lab::new();
                let server = Server::start(&lab, move |request| {
                    let carries_it = request.path.contains("user") || request.path.contains("instance/attributes");
                    if carries_it { Reply::new(status, "") } else { cloud.mock().answer(request) }
                });
                run(&lab, cloud, &server, "", "timeout: 3s").fails("cloud", &format!("status {status}"));
                assert!(!lab.exists("copy"));
            });
        }
    });
}

fn aws_renews_a_refused_token() {
    let (lab, tokens) = (Lab::new(), AtomicUsize::new(0));
    let server = Server::start(&lab, move |request| match &*request.path {
        "/latest/user-data" if tokens.load(Relaxed) < 2 => Reply::new(401, ""),
        _ => {
            tokens.fetch_add((request.method == "PUT").into(), Relaxed);
            Cloud::Aws.mock().with_user_data(USER_DATA).answer(request)
        }
    });
    run(&lab, Cloud::Aws, &server, "", "").ok();
    assert_eq!(lab.read("copy"), USER_DATA);
    assert_eq!(server.requests().iter().filter(|request| request.method == "PUT").count(), 2);
}

fn aws_falls_back_to_v1_and_names_a_disabled_service() {
    let lab = Lab::new();
    let only_v1 = Server::start(&lab, |request| match &*request.path {
        "/latest/dynamic/instance-identity/document" => Reply::new(
            200,
            json!({"instanceId": "i-6", "region": "r", "availabilityZone": "ra", "privateIp": null}).to_string(),
        ),
        "/latest/meta-data/ipv6" => Reply::new(200, "2001:db8::6"),
        _ => Reply::new(404, ""),
    });
    let bare = run(&lab, Cloud::Aws, &only_v1, "", "").ok();
    let outputs = ["private-ip", "ssh-keys", "tags"].map(|name| bare.output("cloud", name));
    assert_eq!(outputs, [json!("2001:db8::6"), json!([]), json!({})]);
    let disabled = Server::start(&lab, |_| Reply::new(403, ""));
    run(&lab, Cloud::Aws, &disabled, "", "").fails("cloud", "status 403: enable the metadata service");
    assert_eq!(disabled.requests().len(), 2);
}

fn gce_keys_follow_blocking_and_expiry() {
    let keys = |attributes: Json| {
        let lab = Lab::new();
        let server = Server::start(&lab, move |request| match request.path.contains("instance/attributes") {
            true => Reply::new(200, attributes.to_string()).header("metadata-flavor", "Google"),
            false => Cloud::Gce.mock().answer(request),
        });
        let run = run(&lab, Cloud::Gce, &server, "", "").ok();
        assert_eq!(run.output("cloud", "tags"), json!({}));
        run.output("cloud", "ssh-keys")
    };
    let until = |time: &str| format!(r#"ssh-rsa B google-ssh {{"userName":"b@example.com","expireOn":"{time}"}}"#);
    let [past, unreadable, future] = ["2018-12-04T20:12:00+0000", "soon", "2999-01-01T00:00:00+0000"].map(until);
    let own = format!("a:ssh-rsa A a\r\nb:{past}\nb:{unreadable}\nb:{future}\n");
    assert_eq!(keys(json!({"ssh-keys": own})), json!(["ssh-rsa A a", future, Cloud::Gce.ssh_key()]));
    assert_eq!(keys(json!({"ssh-keys": "a:ssh-rsa A a", "block-project-ssh-keys": "TRUE"})), json!(["ssh-rsa A a"]));
    assert_eq!(keys(json!({"sshKeys": "a:ssh-rsa A a", "db-password": "hunter2"})), json!(["ssh-rsa A a"]));
}

fn gce_refuses_a_reply_from_another_server() {
    let lab = Lab::new();
    let portal = Server::start(&lab, |_| Reply::new(200, "<html>"));
    run(&lab, Cloud::Gce, &portal, "", "").fails("cloud", "lacks `Metadata-Flavor: Google`");
}

fn azure_reports_ready_even_while_its_metadata_is_down() {
    let lab = Lab::new();
    let server = Server::start(&lab, |request| match request.path.starts_with("/machine") {
        true => Cloud::Azure.mock().answer(request),
        false => Reply::new(400, "down"),
    });
    run(&lab, Cloud::Azure, &server, "", "").fails("cloud", "GET /metadata/instance: status 400 down");
    let report = server.requests().into_iter().find(|request| request.method == "POST").unwrap();
    assert_contains(
        str::from_utf8(&report.body).unwrap(),
        "<Health><GoalStateIncarnation>7</GoalStateIncarnation><Container><ContainerId>c-1</ContainerId><RoleInstanceList>\
         <Role><InstanceId>r&amp;d._vm</InstanceId><Health><State>Ready</State></Health></Role></RoleInstanceList>\
         </Container></Health>",
    );
}

fn azure_retries_wire_server_client_errors() {
    let (lab, request_count) = (Lab::new(), AtomicUsize::new(0));
    let server = Server::start(&lab, move |request| match request_count.fetch_add(1, Relaxed) {
        0 => Reply::new(403, ""),
        1 => Reply::new(404, ""),
        3 => Reply::new(400, ""),
        _ => Cloud::Azure.mock().answer(request),
    });
    run(&lab, Cloud::Azure, &server, "", "").ok();
    let methods: Vec<String> = server.requests().into_iter().take(6).map(|request| request.method).collect();
    assert_eq!(methods, ["GET", "GET", "GET", "POST", "GET", "POST"]);
}

fn a_wrong_disk_name_says_what_is_wanted() {
    let reasons = ["neither a volume id", "no name for a disk", "is no LUN", "no name for a disk"];
    for (cloud, reason) in Cloud::ALL.into_iter().zip(reasons) {
        let lab = Lab::new();
        run(&lab, cloud, &cloud.mock().serve(&lab), "disks: {data: ../../sda}", "").fails("cloud", reason);
    }
}

/// `check` runs no step, so nothing is sent.
fn check_shows_the_default_addresses_and_no_credential_path() {
    let lab = Lab::new();
    lab.write_plan("steps: {cloud: {uses: cloud, with: {user-data: false}}}");
    let shown = lab.bootwright(&["check", "plan.yaml"]).ok().stdout;
    for grant in [
        "PUT http://169.254.169.254/latest/api/token",
        "PUT http://[fd00:ec2::254]/latest/api/token",
        "GET http://169.254.169.254/computeMetadata/v1/instance/id",
        "GET http://169.254.169.254/metadata/instance",
        "GET,POST http://168.63.129.16/machine",
        "/dev/disk/by-label/cidata",
    ] {
        assert_contains(&shown, grant);
    }
    for path in ["/iam", "service-accounts", "/metadata/identity", "/latest/user-data", "254/\""] {
        assert!(!shown.contains(path), "{path} in {shown}");
    }
}

fn the_firmware_picks_the_cloud() {
    let paths = [
        "by-id/nvme-Amazon_Elastic_Block_Store_vol0abc",
        "by-id/google-pd",
        "azure/data/by-lun/2",
        "by-id/virtio-a-serial-of-more-tha",
    ];
    for (cloud, path) in Cloud::ALL.into_iter().zip(paths) {
        let lab = cloud.machine();
        lab.sh("rm -f {/etc,/usr/lib,/lib}/udev/rules.d/*azure*");
        let disks = "disks: {data: {aws: vol-0abc, gce: pd, azure: 2, nocloud: a-serial-of-more-than-20}}";
        let run = run_list(&lab, &cloud.mock().serve(&lab), disks).ok();
        assert_eq!(run.output("cloud", "name"), cloud.name());
        assert_eq!(run.output("cloud", "disks"), json!({"data": format!("/dev/disk/{path}")}));
    }
}

fn elsewhere_every_cloud_skips_without_a_request() {
    let lab = Lab::with_firmware(&[("sys_vendor", "QEMU"), ("product_uuid", "ec2a1916-9099-7caf-fd21-012345abcdef")]);
    let server = Cloud::Aws.mock().serve(&lab);
    let run = run_list(&lab, &server, "").fails("cloud", "every one of its plugins skipped");
    for reason in ["Amazon EC2", "Google Compute Engine", "Azure", "NoCloud seed"] {
        assert_contains(&run.error("cloud"), reason);
    }
    assert!(server.requests().is_empty());
}

fn older_ec2_hosts_are_told_by_their_uuid() {
    let lab = Lab::with_firmware(&[("sys_vendor", "Xen")]);
    let server = Cloud::Aws.mock().serve(&lab);
    for uuid in ["EC2E1916-9099-7CAF-FD21-012345ABCDEF", "16192eec-9990-af7c-fd21-012345abcdef"] {
        lab.write("/sys/class/firmware/product_uuid", uuid);
        let run = run_list(&lab, &server, "disks: {data: /dev/xvdf}").ok();
        assert_eq!(
            (run.output("cloud", "name"), run.output("cloud", "disks")),
            (json!("aws"), json!({"data": "/dev/xvdf"}))
        );
    }
}

fn azure_disks_follow_the_rules_that_the_image_ships() {
    let lab = Cloud::Azure.machine();
    let server = Cloud::Azure.mock().serve(&lab);
    let path = || run_list(&lab, &server, "disks: {data: 0}").ok().output("cloud", "disks")["data"].take();
    lab.sh("rm -f {/etc,/usr/lib,/lib}/udev/rules.d/*azure*");
    lab.write("/etc/udev/rules.d/66-azure-storage.rules", "");
    assert_eq!(path(), "/dev/disk/azure/scsi1/lun0");
    lab.write("/etc/udev/rules.d/80-azure-disk.rules", "");
    assert_eq!(path(), "/dev/disk/azure/data/by-lun/0");
}

fn an_outage_is_not_a_new_instance() {
    let lab = Cloud::Gce.machine();
    let boot = |server: &Server, timeout: &str| {
        lab.run(&format!(
            r#"
instance: ${{{{ steps.cloud.instance-id }}}}
steps:
  cloud: {{uses: cloud-gce, timeout: {timeout}, with: {{endpoint: {{gce: "{}"}}}}}}
  first: {{uses: exec, when: per-instance, with: {{command: [sh, -c, "echo ran >>$DIR/log"]}}}}
"#,
            server.url("")
        ))
    };
    boot(&Cloud::Gce.mock().serve(&lab), "1m").ok();
    let outage = boot(&Server::start(&lab, |_| Reply::new(503, "")), "1s").fails("cloud", "timed out");
    assert_eq!((&*outage.status("first"), &*lab.read("log")), ("unchanged", "ran\n"));
}
