//! The `etcd` step, with the real etcd. Other versions are stood in for by a wrapper that reports one.

use crate::support::cluster::{self, IMAGE, arguments, digest, kill, processes, sees};
use crate::support::{Lab, LoopDevice, Need, Reply, Run, Server, assert_contains, wait_until};

cases! {
    []:
        nothing_listens_beyond_loopback_without_pki;
    [Need::Root, Need::Cluster]:
        a_member_keeps_its_data_and_restarts_only_for_a_change,
        with_pki_only_clients_with_a_certificate_are_served,
        another_members_data_is_refused,
        another_clusters_data_is_refused,
        a_binary_that_cannot_read_the_data_is_refused,
        flags_follow_the_version,
        minor_upgrade_requires_minimum_patch_release_on_every_member,
        a_database_that_would_take_for_ever_to_read_is_refused,
        a_short_election_is_only_for_a_member_that_is_alone,
        another_etcd_on_the_port_is_no_success,
        it_sees_only_what_it_needs,
        it_does_not_start_while_its_disk_is_unmounted;
    [Need::Root, Need::Cluster, Need::Program("podman"), Need::Program("runc")]:
        an_image_runs_under_podman;
}

fn run(lab: &Lab, keys: &str) -> Run {
    run_from(lab, "bin/etcd", keys)
}

fn run_from(lab: &Lab, binary: &str, keys: &str) -> Run {
    lab.run(&format!("steps: {{etcd: {{uses: etcd, with: {{binary: {binary}, data-dir: data, {keys}}}}}}}"))
}

fn has_flag(lab: &Lab, flag: &str) -> bool {
    arguments(lab, "etcd").iter().any(|argument| argument.starts_with(flag))
}

/// A clean stop, which leaves all in the database.
fn stop(lab: &Lab) {
    lab.sh(&format!("kill {}", processes(lab, "etcd")));
    wait_until("etcd stops", || processes(lab, "etcd").is_empty());
}

/// Leaves data that bootwright never saw, large enough for a database of several levels.
fn foreign_data(lab: &Lab, name: &str) {
    lab.sh(&format!(
        "peer=http://127.0.0.1:2380
         bin/etcd --name {name} --data-dir data --initial-advertise-peer-urls $peer --initial-cluster {name}=$peer &>log &
         until bin/etcdctl put owner {name}; do kill -0 $!; done
         for key in 1 2 3 4 5 6; do seq 9000 | bin/etcdctl put $key; done
         kill $!; wait $! || true"
    ));
}

fn refuses(lab: &Lab, attempt: impl FnOnce() -> Run, reason: &str) {
    let before = digest(lab, "data");
    attempt().fails("etcd", reason);
    assert_eq!(digest(lab, "data"), before);
    assert_eq!(processes(lab, "etcd"), "");
}

/// A program that reports this version, and otherwise prints its flags and exits.
fn pretend(lab: &Lab, version: &str) -> String {
    let script = format!("#!/bin/sh\n[ $1 = --version ] && echo 'etcd Version: {version}' || echo \"$@\"\n");
    lab.write(version, script);
    lab.sh(&format!("chmod +x {version}"));
    format!("./{version}")
}

fn nothing_listens_beyond_loopback_without_pki() {
    let lab = Lab::new();
    let check = |keys: &str| {
        lab.write_plan(&format!("steps: {{etcd: {{uses: etcd, with: {{{keys}}}}}}}"));
        lab.bootwright(&["check", "plan.yaml"])
    };
    check("").ok();
    for key in
        ["listen-url: 'http://0.0.0.0:2379'", "client-url: 'http://db.test:2379'", "peer-url: 'http://[::]:2380'"]
    {
        check(key).refused("is beyond loopback, where anyone could read and change all data");
    }
    check("flags: {listen-client-urls: 'http://0.0.0.0:2379'}").refused("use `listen-url`");
    check("flags: {listen-metrics-urls: 'http://0.0.0.0:2381'}").refused("beyond loopback it needs https://");
    check("pki: k8s, flags: {client_cert_auth: false}").refused("--client-cert-auth is refused");
    check("pki: k8s, listen-url: 'http://0.0.0.0:2379'").refused("must be https://");
    check("binary: etcd, image: etcd").refused("not both");
    check("image: etcd, sandbox: {read: [/srv]}").refused("`sandbox` is for a `binary`");
    for timing in
        ["election-timeout: 499", "heartbeat-interval: 201", "election-timeout: 50001", "election-timeout: 1s"]
    {
        check(&format!("flags: {{{timing}}}")).refused("must be at least 5 times heartbeat-interval");
    }
    check("flags: {election-timeout: 50, heartbeat-interval: 10}").ok();
    for name in ["'-a'", "'a,b=c'", "'a b'", "'$a'", "'a%i'", "\"a\\nb\"", "'../a'"] {
        check(&format!("name: {name}")).refused("may hold only letters");
    }
    check("image: --privileged").refused("is not the name of an image");
    check("quota: 4").refused("4 bytes would be full at once");
}

fn a_member_keeps_its_data_and_restarts_only_for_a_change() {
    let lab = cluster::lab();
    let first = run(&lab, "log: etcd.log").ok();
    assert_eq!(first.output("etcd", "url"), "http://127.0.0.1:2379");
    assert_contains(&lab.sh("bin/etcdctl member list"), first.output("etcd", "member-id").as_str().unwrap());
    assert_contains(&lab.read("etcd.log"), "ready to serve client requests");
    lab.sh("bin/etcdctl put key value");
    let pid = processes(&lab, "etcd");
    lab.run_again(&[]).unchanged();
    assert_eq!(processes(&lab, "etcd"), pid);

    // The data that root wrote goes to the new user.
    run(&lab, "log: etcd.log, quota: 64MiB, user: nobody, flags: {snapshot-count: 77}").ok();
    assert!(has_flag(&lab, "--quota-backend-bytes=67108864") && has_flag(&lab, "--snapshot-count=77"));
    assert_eq!(lab.sh("ps -C etcd -o user="), "nobody");
    kill(&lab, "etcd");
    lab.run_again(&[]).ok();
    assert_eq!(lab.sh("bin/etcdctl get key --print-value-only"), "value");
    lab.run_again(&[]).unchanged();
}

fn with_pki_only_clients_with_a_certificate_are_served() {
    let lab = cluster::lab();
    lab.sh("ip address add 192.0.2.1/32 dev lo");
    let plan = r#"
steps:
  pki: {uses: pki, with: {dir: k8s, names: [192.0.2.1]}}
  etcd:
    uses: etcd
    with: {binary: bin/etcd, data-dir: data, pki: "${{ steps.pki.dir }}", user: nobody,
           client-url: "https://192.0.2.1:2379", listen-url: "https://0.0.0.0:2379", peer-url: "https://192.0.2.1:2380"}
"#;
    lab.run(plan).ok();
    for port in [2379, 2380] {
        let answers = |scheme: &str, client: &str| {
            let identity =
                if client.is_empty() { String::new() } else { format!("--cert {client}.crt --key {client}.key") };
            let curl =
                format!("curl -sf --http1.1 --cacert etcd/ca.crt {identity} {scheme}://192.0.2.1:{port}/version");
            lab.sh(&format!("cd k8s/pki; {curl} || true")).contains("etcdserver")
        };
        assert!(answers("https", "etcd/healthcheck-client"));
        assert!(!answers("https", "") && !answers("http", "") && !answers("https", "apiserver-kubelet-client"));
    }
    assert!(!has_flag(&lab, "--election-timeout"), "other machines can become its peers at any time");
    assert_eq!(lab.sh("find k8s -type f -user nobody -printf '%f\\n' | sort"), "peer.key\nserver.key");
    lab.run_again(&[]).unchanged();
    assert_eq!(lab.run(&plan.replace("names: [", "names: [db.test, ")).ok().status("etcd"), "changed");
}

fn another_members_data_is_refused() {
    let lab = cluster::lab();
    foreign_data(&lab, "first");
    refuses(&lab, || run(&lab, "name: second"), "the data of another member, `first`");
    run(&lab, "name: first").ok();
    assert_eq!(lab.sh("bin/etcdctl get owner --print-value-only"), "first");
}

fn another_clusters_data_is_refused() {
    let lab = cluster::lab();
    let elsewhere = run(&lab, "").ok().output("etcd", "cluster-id");
    stop(&lab);
    // The same plan on a second machine, which then gets the first one's disk.
    lab.sh("mv data other; rm -r state");
    run(&lab, "").ok();
    stop(&lab);
    lab.sh("rm -r data; mv other data");
    refuses(&lab, || run(&lab, ""), &format!("the data of another cluster, {}", elsewhere.as_str().unwrap()));
    let pinned = format!("cluster-id: {elsewhere}");
    run(&lab, &pinned).ok();
    stop(&lab);
    lab.sh("rm -r data/member/wal");
    refuses(&lab, || run(&lab, ""), "a database but no log");
    lab.sh("rm -r data/member");
    refuses(&lab, || run(&lab, &pinned), "it holds no data, but `cluster-id` asks for");
    assert_contains(&run(&lab, &format!("replace-cluster: {elsewhere}")).ok().stderr, "this is a new, empty cluster");
}

fn a_binary_that_cannot_read_the_data_is_refused() {
    let lab = cluster::lab();
    foreign_data(&lab, "etcd");
    let version = lab.sh("bin/etcd --version | awk '/^etcd Version/ {print $3}'");
    let minor: u32 = version.split('.').nth(1).unwrap().parse().unwrap();
    let far_newer = pretend(&lab, &format!("3.{}.0", minor + 2));
    refuses(
        &lab,
        || run_from(&lab, &far_newer, ""),
        &format!("one minor version at a time: run 3.{} first", minor + 1),
    );
    // As the next release would have marked it.
    let next = minor + 1;
    lab.sh(&format!("LC_ALL=C sed -i 's/clusterVersion3.{minor}.0/clusterVersion3.{next}.0/g' data/member/snap/db"));
    refuses(
        &lab,
        || run(&lab, ""),
        &format!("its data is of etcd 3.{next}, and the binary is {version}, which is older"),
    );
    lab.sh("truncate --size 9000 data/member/snap/db");
    refuses(&lab, || run(&lab, ""), "it is damaged");
}

fn flags_follow_the_version() {
    let lab = cluster::lab();
    let flags =
        |version| run_from(&lab, &pretend(&lab, version), "quota: 4GiB").fails("etcd", "has exited").error("etcd");
    let [old, current, new] = ["2.2.1", "3.5.21", "3.6.5"].map(flags);
    assert!(!old.contains("quota") && !old.contains("corrupt"), "{old}");
    assert_contains(&current, "--quota-backend-bytes=4294967296");
    assert_contains(&current, "--experimental-initial-corrupt-check=true");
    assert_contains(&new, "--feature-gates=InitialCorruptCheck=true");
    assert!(!new.contains("experimental"), "{new}");

    let with = |version, flags: &str| run_from(&lab, &pretend(&lab, version), &format!("flags: {{{flags}}}"));
    for (version, flag, cause) in [
        ("3.4.23", "debug", "--debug=true"),
        ("3.5.21", "debug", "--debug was removed in etcd 3.5, and the binary is 3.5.21"),
        ("3.5.21", "log-output", "--log-output was removed in etcd 3.5"),
        ("3.6.5", "log-package-levels", "--log-package-levels was removed in etcd 3.5"),
        ("3.5.21", "enable-v2", "--enable-v2=true"),
        ("3.6.5", "enable-v2", "--enable-v2 was removed in etcd 3.6"),
        ("3.6.5", "experimental-enable-v2v3", "was removed in etcd 3.6"),
        ("3.6.5", "proxy-dial-timeout", "was removed in etcd 3.6"),
        ("3.7.0", "experimental-memory-mlock", "was removed in etcd 3.7"),
    ] {
        with(version, &format!("{flag}: true")).fails("etcd", cause);
    }
    with("3.6.5", "feature-gates: A=true").fails("etcd", "--feature-gates=InitialCorruptCheck=true,A=true ");
    let old_spellings = "experimental-initial-corrupt-check: false, experimental-watch-progress-notify-interval: 1m";
    let flags = with("3.6.5", old_spellings).fails("etcd", "notify-interval=1m").error("etcd");
    assert!(!flags.contains("--feature-gates") && !flags.contains("--watch-progress"), "{flags}");

    lab.sh("chmod 755 data; mkdir data/backups");
    for (version, mode) in [("3.4.13", 0o755), ("3.4.12", 0o700)] {
        with(version, "").fails("etcd", "has exited");
        assert_eq!(lab.mode("data"), mode, "{version}");
    }
}

fn minor_upgrade_requires_minimum_patch_release_on_every_member() {
    let lab = cluster::lab();
    let runs_as = |version: &str| {
        // The real etcd is a 3.5, which lacks two default flags of 3.6.
        let script = format!(
            "#!/bin/sh\n[ $1 = --version ] && exec echo 'etcd Version: {version}'
             exec $DIR/bin/etcd $(printf '%s\\n' \"$@\" | grep -Ev '^--(feature-gates|watch-progress)')"
        );
        lab.write("wrapper", lab.fill(&script));
        lab.sh("chmod +x wrapper; rm -rf data");
        run_from(&lab, "./wrapper", "sandbox: {unconfined: true}, replace-cluster: any").ok();
        stop(&lab);
        let series = &version[..3];
        lab.sh(&format!("LC_ALL=C sed -i 's/clusterVersion3.[0-9].0/clusterVersion{series}.0/g' data/member/snap/db"));
    };
    let attempt = |version, keys| run_from(&lab, &pretend(&lab, version), keys);
    let downgrade = "flags: {next-cluster-version-compatible: true}";
    runs_as("3.5.31");
    refuses(&lab, || attempt("3.6.5", ""), "It last ran 3.5.31: run 3.5.32 or a later 3.5 first");
    refuses(&lab, || attempt("3.4.31", downgrade), "the binary is 3.4.31, which is older");
    attempt("3.4.32", downgrade).fails("etcd", "has exited");
    runs_as("3.5.32");
    attempt("3.6.5", "").fails("etcd", "has exited");
    lab.sh("rm -r state");
    assert_contains(&attempt("3.6.5", "").stderr, "every member should have run 3.5.32");

    runs_as("3.6.10");
    refuses(&lab, || attempt("3.7.0", ""), "It last ran 3.6.10: run 3.6.11 or a later 3.6 first");
    runs_as("3.6.11");
    let join_peer = |version: &'static str| {
        let metrics = format!("etcd_server_version{{server_version=\"{version}\"}} 1");
        let peer = Server::start(&lab, move |_| Reply::new(200, metrics.clone()));
        run_from(&lab, &pretend(&lab, "3.7.0"), &format!("join: ['{}']", peer.url("")))
    };
    refuses(&lab, || join_peer("3.6.10"), "runs 3.6.10: run 3.6.11 or a later 3.6 first, on every member");
    join_peer("3.7.0").fails("etcd", "has exited");
}

/// A bbolt file whose root page has 200 of this element, and as many more pages as `overflow`.
fn database(page_kind: u16, overflow: u32, element: [u32; 4]) -> Vec<u8> {
    let words = |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let meta = words(&[0xED0C_DAED, 2, 4096, 0, 2, 0, 0, 0, 0, 0, 0, 0, 1, 0]);
    let checksum = meta
        .iter()
        .fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3));
    let mut file = [&[0; 16], &meta[..], &checksum.to_le_bytes()].concat();
    file.resize(2 * 4096, 0);
    file.extend(words(&[2, 0, 200 << 16 | u32::from(page_kind), overflow]));
    file.extend(words(&element).repeat(200));
    file.resize(2 << 20, 0);
    file
}

fn a_database_that_would_take_for_ever_to_read_is_refused() {
    let lab = cluster::lab();
    // A branch that leads to itself, values that all overlap, and a page without end.
    for file in [database(1, 255, [0, 0, 2, 0]), database(2, 255, [0, 0, 9, 1_000_000]), database(2, u32::MAX, [0; 4])]
    {
        lab.write("data/member/snap/db", file);
        refuses(&lab, || run(&lab, ""), "it is damaged: its list of members takes more than 8 MiB to read");
    }
}

fn a_short_election_is_only_for_a_member_that_is_alone() {
    let lab = cluster::lab();
    run(&lab, "").ok();
    assert!(has_flag(&lab, "--election-timeout=50"));
    lab.sh("bin/etcdctl member add second --learner --peer-urls http://127.0.0.1:2390");
    stop(&lab);
    refuses(&lab, || run(&lab, "peer-url: 'http://127.0.0.1:2399'"), "at http://127.0.0.1:2380, not at");
    run(&lab, "").ok();
    assert!(!has_flag(&lab, "--election-timeout") && !has_flag(&lab, "--heartbeat-interval"));
}

fn another_etcd_on_the_port_is_no_success() {
    let lab = cluster::lab();
    lab.sh("bin/etcd --data-dir other &>log & until bin/etcdctl endpoint health; do kill -0 $!; done");
    run(&lab, "").fails("etcd", "address already in use");
}

fn it_sees_only_what_it_needs() {
    let lab = cluster::lab();
    lab.sh("echo private | tee /etc/other other >extra");
    let run = |sandbox: &str| {
        let keys = format!("log: etcd.log, flags: {{logger: zap, log-outputs: $DIR/logs/zap}}, sandbox: {{{sandbox}}}");
        let etcd =
            format!("{{uses: etcd, needs: [pki], with: {{binary: bin/etcd, data-dir: data, pki: k8s, {keys}}}}}");
        lab.run(&format!("steps: {{pki: {{uses: pki, with: {{dir: k8s}}}}, etcd: {etcd}}}")).ok()
    };
    let seen = || {
        let paths = ["$DIR/data/member", "$DIR/extra", "$DIR/other", "/etc/other", "$DIR/k8s/pki/etcd/ca.key"];
        paths.map(|path| sees(&lab, "etcd", path))
    };
    run("read: [extra]");
    assert_eq!(seen(), [true, true, false, false, false]);
    assert_contains(&lab.read("logs/zap"), "serving client traffic");
    lab.run_again(&[]).unchanged();
    run("unconfined: true");
    assert_eq!(seen(), [true; 5]);
}

fn it_does_not_start_while_its_disk_is_unmounted() {
    let lab = cluster::lab();
    let disk = LoopDevice::attach(&lab, 256);
    lab.sh(&format!("mkfs.ext4 -q {0}; mkdir disk; mount {0} disk; ln -s disk/etcd data", disk.node));
    run(&lab, "user: nobody, log: disk/etcd.log, sandbox: {write: [disk/more]}").ok();
    kill(&lab, "etcd");
    lab.sh("umount disk");
    lab.run_again(&[]).fails("etcd", "which is not mounted");
    assert_eq!([lab.sh("ls -A disk"), processes(&lab, "etcd")], ["", ""]);
    lab.sh(&format!("mount {} disk", disk.node));
    lab.run_again(&[]).ok();
}

fn an_image_runs_under_podman() {
    let lab = cluster::lab();
    cluster::import_image(&lab);
    let run = |data_dir: &str| {
        let keys = "engine-args: [--runtime, runc], run-args: [--label, \"note=it's\\n$HOME\"], user: nobody";
        lab.run(&format!("steps: {{etcd: {{uses: etcd, with: {{image: '{IMAGE}', data-dir: {data_dir:?}, {keys}}}}}}}"))
    };
    run("data:/etc").fails("etcd", "cannot be a container's volume: it has a colon");
    let data_dir = "-été, 'a' \"b\" 100%s $HOME `id`";
    let first = run(data_dir).ok();
    assert_contains(&lab.sh("bin/etcd --version"), first.output("etcd", "version").as_str().unwrap());
    assert_eq!(lab.sh("podman ps --format '{{.Names}}: {{.Labels.note}}'"), "bootwright-etcd: it's\n$HOME");
    assert_eq!(lab.sh("ps -C etcd -o user="), "nobody");
    lab.sh("bin/etcdctl put key value");
    assert!(lab.exists(&format!("{data_dir}/member/wal")));
    let pid = processes(&lab, "etcd");
    lab.run_again(&[]).unchanged();
    assert_eq!(processes(&lab, "etcd"), pid);

    // The container lives on without its client, and holds the name, the port and the data.
    kill(&lab, "podman");
    lab.run_again(&[]).ok();
    assert_eq!(lab.sh("bin/etcdctl get key --print-value-only"), "value");
    assert_ne!(processes(&lab, "etcd"), pid);
    lab.run_again(&[]).unchanged();
}
