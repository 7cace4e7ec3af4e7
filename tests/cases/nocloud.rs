//! Where `cloud-nocloud` finds its seed.

use serde_json::json;

use crate::support::clouds::Cloud;
use crate::support::{Lab, LoopDevice, Need, Reply, Run, Server, assert_contains};

cases! {
    [Need::Root]:
        a_seed_directory_is_read_as_users_save_it,
        a_broken_seed_is_an_error,
        a_volume_is_found_without_udev_and_left_as_it_was,
        the_command_line_names_a_seed_and_overrides_it,
        the_line_alone_is_a_seed,
        a_seed_directory_may_refer_to_a_server,
        seed_url_placeholder_and_query_expand_as_in_cloud_init,
        volume_user_data_overrides_seed_directory,
        dmi_serial_overrides_kernel_command_line;
}

const SEED: &str = "/var/lib/cloud/seed/nocloud";

fn run(lab: &Lab) -> Run {
    lab.run(
        r#"
steps:
  cloud: {uses: cloud-nocloud}
  copy: {uses: files, with: {files: [{path: copy, content: "${{ steps.cloud.user-data ?? 'none' }}"}]}}
"#,
    )
}

fn identity(run: &Run) -> serde_json::Value {
    json!([run.output("cloud", "instance-id"), run.output("cloud", "hostname")])
}

fn a_seed_directory_is_read_as_users_save_it() {
    let lab = Lab::with_firmware(&[]);
    lab.write(&format!("{SEED}/user-data"), "from the directory");
    for meta_data in [
        "instance-id: 007\nlocal-hostname: one\npublic-keys:\n  - ssh-rsa A\n  - ssh-rsa B\n",
        "\u{feff}---\r\n# comment\r\nother: {instance-id: no, list: [{}, ~]}\r\ninstance-id: \"007\" # id\r\nhostname: 'one'\r\npublic-keys: |\r\n  ssh-rsa A\r\n  ssh-rsa B\r\n",
        r#"{"instance-id": "007", "local-hostname": "one", "public-keys": {"a": "ssh-rsa A", "b": ["ssh-rsa B"]}}"#,
    ] {
        lab.write(&format!("{SEED}/meta-data"), meta_data);
        let run = run(&lab).ok();
        assert_eq!(
            (identity(&run), run.output("cloud", "ssh-keys")),
            (json!(["007", "one"]), json!(["ssh-rsa A", "ssh-rsa B"]))
        );
    }
    assert_eq!(lab.read("copy"), "from the directory");
    lab.write(&format!("{SEED}/meta-data"), "");
    assert_eq!(identity(&run(&lab).ok()), json!(["nocloud", null]));
}

fn a_broken_seed_is_an_error() {
    let lab = Lab::with_firmware(&[]);
    lab.write(&format!("{SEED}/user-data"), "from the directory");
    run(&lab).fails("cloud", "it has user-data but no meta-data");
    for (meta_data, reason) in [("instance-id: [", "meta-data: it is not YAML"), ("instance-id=1", "it is not a map")] {
        lab.write(&format!("{SEED}/meta-data"), meta_data);
        run(&lab).fails("cloud", reason);
    }
    assert!(!lab.exists("copy"));
}

/// On ext4, since not every kernel that runs the tests has ISO 9660 or vfat.
fn a_volume_is_found_without_udev_and_left_as_it_was() {
    let lab = Lab::with_firmware(&[]);
    lab.write("seed/meta-data", "instance-id: on-disc\n");
    lab.write("seed/user-data", "from the volume");
    let volume = LoopDevice::attach(&lab, 4);
    for label in ["cidata", "CIDATA"] {
        lab.sh(&format!("rm -f copy; mkfs.ext4 -qF -L {label} -d seed {}", volume.node));
        let before = volume.digest();
        assert_eq!(identity(&run(&lab).ok()), json!(["on-disc", null]));
        assert_eq!(lab.read("copy"), "from the volume");
        lab.run_again(&[]).unchanged();
        assert_eq!((volume.digest(), &*lab.sh("grep -c bootwright-seed /proc/mounts || true")), (before, "0"));
    }
    lab.sh(&format!("echo 'seedfrom: /srv/seed' >seed/meta-data; mkfs.ext4 -qF -L cidata -d seed {}", volume.node));
    run(&lab).fails("cloud", "leads to /srv/seed, which the step could not foresee: set `endpoint`");
}

fn the_command_line_names_a_seed_and_overrides_it() {
    let lab = Lab::with_firmware(&[("chassis_serial", "rack 7/2")]);
    let server = Cloud::NoCloud.mock().with_user_data("from the server").serve(&lab);
    let url = server.url("/__dmi.chassis-serial-number__/");
    lab.write("cmdline", format!("ro \"ds=nocloud-net;s={url};h=from-line\" quiet\n"));
    assert_eq!(identity(&run(&lab).ok()), json!(["iid-1", "from-line"]));
    assert_eq!((&*lab.read("copy"), &*server.requests()[0].path), ("from the server", "/rack%207%2F2/meta-data"));
}

fn the_line_alone_is_a_seed() {
    let lab = Lab::with_firmware(&[("product_serial", "ds=nocloud;instance-id=from-serial;local-hostname=two")]);
    assert_eq!((identity(&run(&lab).ok()), &*lab.read("copy")), (json!(["from-serial", "two"]), "none"));
}

fn a_seed_directory_may_refer_to_a_server() {
    let lab = Lab::with_firmware(&[]);
    let server = Cloud::NoCloud.mock().with_user_data("from the server").serve(&lab);
    lab.write(&format!("{SEED}/meta-data"), format!("seedfrom: {}\ninstance-id: local\n", server.url("/seed/")));
    assert_eq!((identity(&run(&lab).ok()), &*lab.read("copy")), (json!(["local", "lab-1"]), "from the server"));
}

fn seed_url_placeholder_and_query_expand_as_in_cloud_init() {
    let lab = Lab::with_firmware(&[]);
    for (location, expected_target) in [
        ("/seed", "/seed/NAME"),
        ("/%s/vm-1/", "/NAME/vm-1/"),
        ("/seed/%s.yaml?signature=a%2Fb", "/seed/NAME.yaml?signature=a%2Fb"),
        ("/seed?vm=1&file=", "/seed?vm=1&file=NAME"),
        ("?file=%s&vm=1", "/?file=NAME&vm=1"),
    ] {
        let server = Server::start(&lab, |request| {
            Reply::new(200, if request.path.contains("meta-data") { "instance-id: i-1" } else { "remote" })
        });
        lab.write("cmdline", format!("ro ds=nocloud;s={}\n", server.url(location)));
        assert_eq!((identity(&run(&lab).ok()), &*lab.read("copy")), (json!(["i-1", null]), "remote"));
        let targets: Vec<String> = server.requests().into_iter().map(|request| request.path).collect();
        assert_eq!(targets, ["meta-data", "user-data"].map(|name| expected_target.replace("NAME", name)));
    }
    lab.write("/srv/vm 1.meta-data", "instance-id: i-2");
    lab.write("/srv/vm 1.user-data", "local");
    lab.write("cmdline", "ro ds=nocloud;s=file:///srv/vm%201.%s\n");
    assert_eq!((identity(&run(&lab).ok()), &*lab.read("copy")), (json!(["i-2", null]), "local"));
}

fn volume_user_data_overrides_seed_directory() {
    let lab = Lab::with_firmware(&[]);
    lab.write(&format!("{SEED}/meta-data"), "instance-id: directory\n");
    lab.write(&format!("{SEED}/user-data"), "from the directory");
    lab.write("seed/meta-data", "instance-id: volume\nlocal-hostname: volume\n");
    lab.write("seed/user-data", "from the volume");
    let volume = LoopDevice::attach(&lab, 4);
    let format_volume = || lab.sh(&format!("mkfs.ext4 -qF -L cidata -d seed {}", volume.node));
    format_volume();
    assert_eq!((identity(&run(&lab).ok()), &*lab.read("copy")), (json!(["directory", "volume"]), "from the volume"));

    lab.sh("rm seed/meta-data");
    format_volume();
    assert_contains(&run(&lab).ok().stderr, "ignored an incomplete seed");
    assert_eq!(lab.read("copy"), "from the directory");
}

fn dmi_serial_overrides_kernel_command_line() {
    let lab = Lab::with_firmware(&[("product_serial", "ds=nocloud;i=serial")]);
    lab.write("cmdline", "ro ds=nocloud;i=cmdline;h=cmdline\n");
    assert_eq!(identity(&run(&lab).ok()), json!(["serial", "cmdline"]));
}
