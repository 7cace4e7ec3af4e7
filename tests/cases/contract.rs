//! The real machine and the simulated one must give the same answer to each request.

use serde_json::{Value as Json, json};

use crate::support::{Lab, LoopDevice, Need, Reply, Server};

cases! {
    [Need::Root]:
        files_agree,
        a_full_disk_agrees,
        disks_agree,
        programs_users_and_services_agree,
        servers_agree;
}

/// Makes the tries on the real machine, then has a case expect the very same results of the simulated one.
/// `machine` describes the real one. Each try is its words, split at spaces.
#[track_caller]
fn assert_agreement(lab: &Lab, mut machine: Json, allow: Json, tries: &[&str]) {
    lab.add_probe();
    let tries: Vec<Vec<&str>> = tries.iter().map(|words| words.split(' ').collect()).collect();
    let plan =
        json!({"version": 1, "steps": {"probe": {"uses": "probe.wasm", "allow": allow, "with": {"tries": tries}}}});
    lab.write("plan.yaml", plan.to_string());
    let results = lab.run_again(&[]).ok().output("probe", "results");
    let kinds = |start: &str| {
        results.as_array().unwrap().iter().filter(|result| result.as_str().unwrap().starts_with(start)).count()
    };
    assert!(kinds("ok") > 0 && kinds("error") > 0, "the tries must show both outcomes: {results:#}");
    let expect = json!({"steps": {"probe": {"outputs": {"results": results}}}});
    let case = json!({"version": 1, "plan": "plan.yaml", "may-repeat": ["probe"], "expect": expect});
    machine.as_object_mut().unwrap().extend(case.as_object().unwrap().clone());
    lab.write("contract.test.json", machine.to_string());
    lab.test(&["contract.test.json"]).ok();
}

fn files_agree() {
    let lab = Lab::isolated();
    lab.sh("mkdir -p /t/full /t/empty; cd /t; echo -n text | tee file full/inner; ln -s file link; ln -s loop loop; ln -s gone dangling");
    let files = json!({
        "/t/file": "text", "/t/full/inner": "text", "/t/empty": {"directory": true},
        "/t/link": {"link": "file"}, "/t/loop": {"link": "loop"}, "/t/dangling": {"link": "gone"},
    });
    let long = format!("write /t/{} x", "n".repeat(300));
    let mut tries = Vec::new();
    for path in ["file", "link", "dangling", "loop", "full", "absent", "file/below", "absent/below"] {
        tries.extend(["read", "list", "stat"].map(|verb| format!("{verb} /t/{path}")));
    }
    #[rustfmt::skip]
    let changes = [
        "write /t/new/deep x", "stat /t/new", "stat /t/new/deep", "write /t/full x", "write /t/file/below x", &long,
        "mkdir /t/file", "mkdir /t/dangling", "stat /t/gone", "chmod /t/link 600", "stat /t/file", "chmod /t/absent 600",
        "chown /t/file nobody", "chown /t/file nemo", "write /t/file kept-owner", "stat /t/file",
        "link /t/file x", "link /t/link full", "list /t/link", "write /t/link replaced", "stat /t/link",
        "rename /t/absent /t/x", "rename /t/file /t/empty", "rename /t/empty /t/file", "rename /t/empty /t/full",
        "rename /t/full /t/full/inside", "rename /t/file /t/file", "rename /t/full /t/empty", "read /t/empty/inner",
        "remove /t/empty", "remove /t/empty/inner", "remove /t/empty", "remove /t/empty", "remove /t/loop", "list /t",
        "remember key value", "recall key", "read /etc/passwd",
    ];
    let tries: Vec<&str> = tries.iter().map(String::as_str).chain(changes).collect();
    assert_agreement(&lab, json!({"files": files}), json!({"write": ["/t"]}), &tries);
}

fn a_full_disk_agrees() {
    let lab = Lab::isolated();
    lab.sh("mkdir -p /t/small; mount -t tmpfs -o size=8k,mode=755 none /t/small");
    let [fits, too_much] = [4096, 9000].map(|size| format!("write /t/small/file {}", "x".repeat(size)));
    let tries = [
        &too_much,
        "list /t/small",
        &fits,
        &too_much,
        "list /t/small",
        "rename /t/small/file /t/file",
        "remove /t/small",
    ];
    assert_agreement(&lab, json!({"free-space": {"/t/small": 8192}}), json!({"write": ["/t"]}), &tries);
}

fn disks_agree() {
    let lab = Lab::isolated();
    let names = ["blank", "used", "noisy", "swap"];
    let _disks = names.map(|name| {
        let disk = LoopDevice::attach(&lab, 16);
        disk.show_at(&lab, &format!("/dev/{name}"));
        disk
    });
    let uuid = "11111111-2222-3333-4444-555555555555";
    lab.sh(&format!(
        "mkdir -p seed /t/busy; echo -n kept | tee seed/data /t/busy/file; mkfs.ext4 -q -U {uuid} -d seed /dev/used
         yes | head -c 1M >/dev/noisy; mkswap /dev/swap"
    ));
    let disks = json!({
        "/dev/blank": {}, "/dev/used": {"uuid": uuid, "files": {"data": "kept"}}, "/dev/noisy": {"holds": "noise"}, "/dev/swap": {"holds": "swap"},
    });
    let devices = ["blank", "used", "noisy", "swap", "absent"].map(|name| format!("/dev/{name}"));
    let mut mounts = vec![json!({"device": "/t/a", "at": "/t/bound"})];
    mounts.extend(
        devices.iter().flat_map(|device| ["/t/a", "/t/b", "/t/busy"].map(|at| json!({"device": device, "at": at}))),
    );
    let mounts: Vec<Json> =
        mounts.into_iter().filter(|grant| grant["device"] != "/dev/blank" || grant["at"] == "/t/b").collect();
    let mut tries: Vec<String> = ["probe", "format"]
        .iter()
        .flat_map(|verb| devices.iter().map(move |device| format!("{verb} {device}")))
        .collect();
    #[rustfmt::skip]
    tries.extend([
        "mount /dev/swap /t/a", "mount /dev/used /t/busy", "mount /dev/used /t/a", "mount /dev/used /t/a", "read /t/a/data",
        "persist /dev/used /t/a", "read /etc/fstab", "mount /dev/blank /t/b", "list /t/b", "mount /dev/used /t/b",
        "bind /t/a /t/bound", "bind /t/a /t/bound", "write /t/bound/new x", "read /t/a/new", "rename /t/a/new /t/b/new", "mounts",
    ].map(String::from));
    let allow = json!({"write": ["/t"], "read": ["/etc/fstab"], "mount": mounts, "format": devices});
    assert_agreement(
        &lab,
        json!({"disks": disks, "files": {"/t/busy/file": "kept"}}),
        allow,
        &tries.iter().map(String::as_str).collect::<Vec<_>>(),
    );
}

fn programs_users_and_services_agree() {
    let lab = Lab::isolated();
    lab.sh("echo root:x:0:0::/root:/bin/sh >/etc/passwd; echo root:x:0: >/etc/group; echo 'root:*:::::::' >/etc/shadow; echo 'root:*::' >/etc/gshadow; mkdir /t; touch /srv/plain");
    let programs = json!([
        {"command": ["echo", "hi"], "reply": {"stdout": "hi\n"}},
        {"command": ["false"], "reply": {"status": 1}},
        {"command": ["touch", "*"], "reply": {"writes": {"/t/made": ""}}},
    ]);
    let files = json!({"/srv/plain": "", "/etc/passwd": "root:x:0:0::/root:/bin/sh\n", "/etc/group": "root:x:0:\n"});
    let run =
        ["echo", "false", "touch", "sleep", "absent", "/srv/plain", "/srv/absent", "useradd", "usermod", "groupadd"]
            .map(|name| json!([name, "**"]));
    #[rustfmt::skip]
    let tries = [
        "run echo hi", "run false", "run touch /t/made", "stat /t/made", "run absent", "run /srv/plain", "run /srv/absent",
        "run groupadd --system team", "run useradd --system --no-create-home --home /var/a --shell /bin/false --user-group a",
        "run useradd --create-home --shell /bin/sh --groups team --user-group b", "run usermod --append --groups team --shell /bin/sh a",
        "read /etc/passwd", "read /etc/group", "chown /t/made b:team", "stat /t/made",
        "service one sleep 600", "service one sleep 600", "service one sleep 700", "service two absent",
    ];
    let allow = json!({"write": ["/t"], "read": ["/etc"], "run": run, "service": ["one", "two"], "unconfined": true});
    assert_agreement(&lab, json!({"programs": programs, "installed": ["sleep"], "files": files}), allow, &tries);
}

fn servers_agree() {
    let lab = Lab::isolated();
    let server = Server::start(&lab, |request| match &*request.path {
        "/moved" => Reply::redirect("/file"),
        "/away" => Reply::redirect("http://127.0.0.1:2/"),
        "/file" => Reply::new(200, "content"),
        _ => Reply::new(404, "nothing here"),
    });
    let url = server.url("");
    let redirect = |to| json!({"status": 302, "headers": {"location": to}});
    let http = json!([
        {"request": format!("GET {url}/moved"), "reply": redirect("/file")},
        {"request": format!("GET {url}/away"), "reply": redirect("http://127.0.0.1:2/")},
        {"request": format!("GET {url}/file"), "reply": {"body": "content"}},
        {"request": format!("GET {url}/*"), "reply": {"status": 404, "body": "nothing here"}},
        {"request": "GET http://127.0.0.1:1/", "reply": {"fault": "refuse"}},
    ]);
    let mut tries: Vec<String> =
        ["file", "moved", "away", "absent"].map(|path| format!("http GET {url}/{path}")).into();
    tries.extend(["moved", "absent"].map(|path| format!("download {url}/{path} /t/{path}")));
    tries.extend(["http GET http://127.0.0.1:1/", "read /t/moved", "stat /t/moved", "list /t"].map(String::from));
    let allow = json!({"write": ["/t"], "http": [url, "http://127.0.0.1:1/"]});
    assert_agreement(&lab, json!({"http": http}), allow, &tries.iter().map(String::as_str).collect::<Vec<_>>());
}
