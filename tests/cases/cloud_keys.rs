//! The SSH key outputs of the cloud steps.

use serde_json::{Value as Json, json};

use crate::support::clouds::Cloud;
use crate::support::ssh::create_public_key;
use crate::support::{Lab, Need, Reply, Run, Server, assert_contains, repository};

cases! {
    []:
        invalid_keys_are_skipped_and_named,
        gce_outputs_keys_by_user,
        gce_os_login_disables_metadata_keys;
    [Need::Program("ssh-keygen")]:
        azure_rfc_4716_and_wrapped_keys_are_normalized;
    [Need::Root]:
        example_never_authorizes_keys_of_other_gce_users;
}

fn run_cloud_step(lab: &Lab, cloud: Cloud, server: &Server) -> Run {
    let step = json!({"uses": format!("cloud-{}", cloud.name()), "with": {"endpoint": server.url("")}});
    lab.run(&format!("steps: {{cloud: {step}}}")).ok()
}

fn serve_gce_attributes(lab: &Lab, instance: Json, project: Json) -> Server {
    Server::start(lab, move |request| {
        let attributes = match &request.path {
            path if path.contains("instance/attributes") => &instance,
            path if path.contains("project/attributes") => &project,
            _ => return Cloud::Gce.mock().answer(request),
        };
        Reply::new(200, attributes.to_string()).header("metadata-flavor", "Google")
    })
}

fn run_gce_step(instance: Json, project: Json) -> Run {
    let lab = Lab::new();
    run_cloud_step(&lab, Cloud::Gce, &serve_gce_attributes(&lab, instance, project))
}

fn invalid_keys_are_skipped_and_named() {
    let (lab, [first, last]) = (Lab::new(), [1, 2].map(create_public_key));
    let private_key = "-----BEGIN OPENSSH PRIVATE KEY-----\nc2VjcmV0\n-----END OPENSSH PRIVATE KEY-----";
    let (truncated, untyped) = (&first[..first.len() - 8], first.split_once(' ').unwrap().1);
    let unterminated = "---- BEGIN SSH2 PUBLIC KEY ----\nAAAA";
    let text =
        format!("{first}\n{truncated} cut@example\n{untyped} untyped@example\n{private_key}\n{unterminated}\n{last}");
    lab.write("seed/meta-data", json!({"public-keys": text}).to_string());
    let run = lab.run("steps: {cloud: {uses: cloud-nocloud, with: {endpoint: $DIR/seed}}}").ok();
    assert_eq!(run.output("cloud", "ssh-keys"), json!([first, last]));
    for expected in [
        "skipped invalid SSH key `ssh-ed25519 … cut@example`: the key data is truncated or corrupt",
        "skipped invalid SSH key `… untyped@example`",
        "skipped invalid SSH key `-----BEGIN OPENSSH PRIVATE KEY-----`",
        "skipped invalid SSH key `---- BEGIN SSH2 PUBLIC KEY ----`",
    ] {
        assert_contains(&run.stderr, expected);
    }
    assert!(!run.stderr.contains("c2VjcmV0"), "{}", run.stderr);
}

fn gce_outputs_keys_by_user() {
    let [shared, own, default, unassigned] = [1, 2, 3, 4].map(create_public_key);
    let run = run_gce_step(
        json!({"ssh-keys": format!("ann:{shared} laptop\r\n{unassigned} at 12:00\nbob:{own}\nbob:ssh-rsa not-base64!")}),
        json!({"ssh-keys": format!("ann:{shared} copy\nbob:{shared} laptop\ncloudinit:{default}")}),
    );
    let shared = format!("{shared} laptop");
    let expected = json!({"ann": [shared], "bob": [own, shared], "cloudinit": [default]});
    assert_eq!(run.output("cloud", "ssh-keys-by-user"), expected);
    assert_eq!(run.output("cloud", "default-user-ssh-keys"), json!([default]));
    assert_eq!(run.output("cloud", "ssh-keys"), json!([shared, own, default]));
    assert_contains(&run.stderr, "skipped invalid SSH key `ssh-rsa not-base64!` of user bob");
    assert_contains(&run.stderr, "`ssh-ed25519 … at 12:00`: expected `USER:TYPE KEY`");
}

fn gce_os_login_disables_metadata_keys() {
    let key = create_public_key(1);
    let create_attributes = |flag: Option<&str>| {
        let mut attributes = json!({"ssh-keys": format!("ops:{key}"), "block-project-ssh-keys": "true"});
        if let Some(flag) = flag {
            attributes["enable-oslogin"] = flag.into();
        }
        attributes
    };
    for (instance_flag, project_flag, expected) in [
        (Some("TRUE"), None, json!([[], {}])),
        (None, Some("true"), json!([[], {}])),
        (Some("1"), Some("FALSE"), json!([[], {}])),
        (Some("FALSE"), Some("TRUE"), json!([[key], {"ops": [key]}])),
    ] {
        let run = run_gce_step(create_attributes(instance_flag), create_attributes(project_flag));
        let outputs = json!([run.output("cloud", "ssh-keys"), run.output("cloud", "ssh-keys-by-user")]);
        assert_eq!(outputs, expected, "instance {instance_flag:?}, project {project_flag:?}");
    }
}

fn azure_rfc_4716_and_wrapped_keys_are_normalized() {
    let lab = Lab::new();
    let key = lab.generate_ssh_key("id", "ecdsa");
    let block =
        lab.sh("ssh-keygen -e -f id.pub | sed '2c x-tool: test\\nComment: \"a: \\\\\\nb\"'").replace('\n', "\r\n");
    let [wrapped, plain] = [1, 2].map(create_public_key);
    let public_keys = json!([
        {"keyData": format!("{block}\r\n"), "path": "/home/azureuser/.ssh/authorized_keys"},
        {"keyData": format!("{}\r\n{}\r\n{} wrapped\r\n{plain}\r\n", &wrapped[..20], &wrapped[20..50], &wrapped[50..])},
    ]);
    let compute = json!({"vmId": "1", "osProfile": {"adminUsername": "azureuser"}, "publicKeys": public_keys});
    let server = Server::start(&lab, move |request| match request.path.starts_with("/metadata/instance?") {
        true => Reply::new(200, json!({"compute": compute}).to_string()),
        false => Cloud::Azure.mock().answer(request),
    });
    let run = run_cloud_step(&lab, Cloud::Azure, &server);
    let expected = json!([key.replace("id@example", "a: b"), format!("{wrapped} wrapped"), plain]);
    assert_eq!(run.output("cloud", "ssh-keys-by-user"), json!({"azureuser": expected}));
    assert_eq!(run.output("cloud", "default-user-ssh-keys"), expected);
}

fn example_never_authorizes_keys_of_other_gce_users() {
    let (lab, [admin_key, other_key]) = (Cloud::Gce.machine(), [1, 2].map(create_public_key));
    let run_example = |keys: String| {
        let server = serve_gce_attributes(&lab, json!({}), json!({"ssh-keys": keys}));
        let endpoint = format!("endpoint={}", json!({"gce": server.url("")}));
        let mut command = lab.run_command(repository().join("examples/multi-cloud/plan.yaml"));
        Run::of(command.args(["--var", &endpoint, "--only", "admin"])).ok();
    };
    run_example(format!("guest:{other_key}"));
    assert!(lab.exists("/home/admin") && !lab.exists("/home/admin/.ssh/authorized_keys"));
    run_example(format!("guest:{other_key}\nadmin:{admin_key}\nadmin:malformed"));
    assert_eq!(lab.sh("cat ~admin/.ssh/authorized_keys"), admin_key);
}
