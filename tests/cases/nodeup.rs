//! The `nodeup` step, with a shell script that stands in for nodeup.

use std::io::Read;

use crate::support::packing::gzip;
use crate::support::{BOOTABLE, Lab, Need, Reply, Run, Server, assert_contains, repository, sha256, wait_until};

cases! {
    []:
        a_config_that_cannot_work_is_refused;
    [Need::Root]:
        nodeup_runs_again_only_when_an_input_changes,
        a_failed_nodeup_fails_the_step_and_runs_again,
        a_missing_stalled_and_wrong_mirror_are_each_reported_and_passed_over,
        mirrors_that_keep_failing_end_at_the_deadline_with_the_last_error,
        a_nodeup_that_retries_for_ever_ends_at_the_deadline_with_its_last_error,
        an_architecture_with_no_url_changes_nothing,
        the_machine_id_and_sysctls_are_best_effort,
        credentials_that_nodeup_logs_are_masked,
        no_proxy_holds_across_a_redirect,
        machine_proxy_overrides_later_line_and_keeps_it,
        replaced_machine_proxy_leaves_no_old_lines,
        sysctls_are_set_in_plan_order,
        hash_of_selects_archive_or_program,
        the_example_runs;
    [Need::Root, BOOTABLE]:
        success_is_the_units,
        a_unit_that_outlives_the_deadline_is_quoted_and_not_restarted,
        unit_still_running_with_old_conf_is_restarted,
        the_unit_runs_once_however_nodeup_starts_it,
        the_machine_proxy_and_odd_text_reach_the_unit;
}

/// Records how it was run, less the variables that a shell sets itself, then does what the case adds.
pub const STAND_IN: &str = r#"#!/bin/sh
{ readlink -f "$0"; pwd; printf '%s\n' "$@"; env | grep -Ev '^(_|PWD|OLDPWD|SHLVL)=' | sort; } > /run/nodeup.call
echo >> /run/nodeup.count
if [ -e /run/nodeup.more ]; then . /run/nodeup.more; fi
"#;

/// Has the stand-in and its sidecar in every directory. It serves as a proxy too.
pub fn mirror(lab: &Lab) -> Server {
    Server::start(lab, |request| match request.path.rsplit('/').next() {
        Some("nodeup") => Reply::new(200, STAND_IN),
        Some("nodeup.sha256") => Reply::new(200, sha256(STAND_IN) + "\n"),
        _ => Reply::new(404, ""),
    })
}

/// `more` is further keys of `with`, each followed by a comma.
fn plan(urls: &str, more: &str) -> String {
    let hash = sha256(STAND_IN);
    format!(
        "steps:\n  node:\n    uses: nodeup\n    with: {{{more} urls: '{urls}', hash: '{hash}', conf: {{kube_env.yaml: one}}}}\n"
    )
}

fn count(lab: &Lab, name: &str) -> usize {
    let path = format!("/run/{name}.count");
    if lab.exists(&path) { lab.read(&path).lines().count() } else { 0 }
}

fn a_config_that_cannot_work_is_refused() {
    let lab = Lab::new();
    let check = |with: &str, reason: &str| {
        lab.write_plan(&format!("steps: {{node: {{uses: nodeup, with: {{{with}}}}}}}"));
        lab.bootwright(&["check", "plan.yaml"]).refused(reason);
    };
    check("urls: n, conf: {../passwd: x}", r#""../passwd" cannot be a conf file's name"#);
    check("urls: n, layout: flat, conf: {nodeup: x}", r#""nodeup" cannot be a conf file's name"#);
    check("urls: {amd64: n, arm64: n}, hash: {amd64: sidecar, arm46: none}", "no nodeup hash for arm64");
    check("urls: {riscv64: n}, hash: abc", r#""abc" is no hash"#);
    check("urls: n, sysctl: {net/../../x: 1}", "is no key");
    for odd in ["a b", "a\nb", "\"a\"", "it's", "100%", "$HOME", "a\\b"] {
        check(&format!("urls: n, args: [{:?}]", format!("--cache={odd}")), "would not reach nodeup's unit");
    }
    check("urls: n, install-dir: /my kops", "would not reach nodeup's unit");
    for odd in ["a\nPATH=/tmp", "\"a\"", "'a", "a\\b", "a "] {
        check(&format!("urls: n, env: {{OS_PASSWORD: {odd:?}}}"), "env: OS_PASSWORD would not reach nodeup's unit");
    }
    check("urls: n, hash-of: download", "`hash-of` requires `decompress: true`");
    check("urls: n, machine-proxy: true", "machine-proxy needs a URL");
    check(
        r#"urls: n, machine-proxy: true, proxy: "127.0.0.1:1", no-proxy: "a\nPATH=/tmp""#,
        "cannot hold a quote, a line break",
    );
}

fn nodeup_runs_again_only_when_an_input_changes() {
    let lab = Lab::isolated();
    let server = mirror(&lab);
    let url = server.url("/nodeup");
    assert_eq!(lab.run(&plan(&url, "")).ok().output("node", "install-dir"), "/opt/kops");
    let call = "/opt/kops/bin/nodeup\n/opt/kops/bin\n--install-systemd-unit\n--conf=/opt/kops/conf/kube_env.yaml\n--v=8\nHOME=";
    assert_contains(&lab.read("/run/nodeup.call"), call);
    let requests = server.requests().len();
    lab.run_again(&[]).unchanged();
    assert_eq!((count(&lab, "nodeup"), server.requests().len()), (1, requests));

    for (damage, runs) in [("echo edited > /opt/kops/conf/kube_env.yaml", 2), ("truncate -s 9 /opt/kops/bin/nodeup", 3)]
    {
        lab.sh(damage);
        lab.run_again(&[]).ok();
        assert_eq!((count(&lab, "nodeup"), &*lab.read("/opt/kops/conf/kube_env.yaml")), (runs, "one"));
    }
    let changes = [
        ("env: {A: b},", "\nA=b\n"),
        ("env: {A: b}, args: [--v=2, --retries=3],", "kube_env.yaml\n--v=2\n--retries=3\nA=b"),
        ("install-dir: /srv/kops,", "--conf=/srv/kops/conf/kube_env.yaml"),
    ];
    for (change, effect) in changes {
        assert_eq!(lab.run(&plan(&url, change)).ok().status("node"), "changed");
        assert_contains(&lab.read("/run/nodeup.call"), effect);
        lab.run_again(&[]).unchanged();
    }
}

fn a_failed_nodeup_fails_the_step_and_runs_again() {
    let lab = Lab::isolated();
    let url = mirror(&lab).url("/nodeup");
    lab.run(&plan(&url, "")).ok();
    lab.write("/run/nodeup.more", "echo 'unknown distribution' >&2; exit 3");
    lab.run(&plan(&url, "env: {A: b},")).fails("node", "exited with status 3: unknown distribution");
    lab.run_again(&[]).fails("node", "status 3");
    lab.write("/run/nodeup.more", "");
    // These inputs succeeded once, but the failed runs may have undone that.
    lab.run(&plan(&url, "")).ok();
    assert_eq!(count(&lab, "nodeup"), 4);
}

fn a_missing_stalled_and_wrong_mirror_are_each_reported_and_passed_over() {
    let lab = Lab::isolated();
    let stalled = Server::raw(&lab, |_, stream| {
        Reply::new(200, STAND_IN).write_head(stream)?;
        stream.read(&mut [0]).map(drop)
    });
    let (wrong, good) = (Server::start(&lab, |_| Reply::new(200, "#!/bin/sh\ntouch /run/wrong\n")), mirror(&lab));
    let urls = [good.url("/missing"), stalled.url("/stalled"), wrong.url("/wrong"), good.url("/nodeup")];
    let run = lab.run(&plan(&urls.join(","), "")).ok();
    for (url, cause) in urls.iter().zip(["404", "is silent", "hash mismatch"]) {
        assert!(
            run.stderr.lines().any(|line| line.contains(url) && line.contains(cause)),
            "{url} {cause}:\n{}",
            run.stderr
        );
    }
    assert_eq!((count(&lab, "nodeup"), lab.exists("/run/wrong")), (1, false));
}

fn mirrors_that_keep_failing_end_at_the_deadline_with_the_last_error() {
    let lab = Lab::isolated();
    let busy = Server::start(&lab, |_| Reply::new(503, ""));
    let run = lab.run(&(plan(&busy.url("/nodeup"), "") + "    timeout: 3s")).fails("node", "timed out after 3s");
    assert_contains(&run.error("node"), "503");
    assert!(busy.requests().len() > 1);
    assert!(!lab.exists("/opt/kops/bin/nodeup") && !lab.exists("/opt/kops/conf"));
}

fn a_nodeup_that_retries_for_ever_ends_at_the_deadline_with_its_last_error() {
    let lab = Lab::isolated();
    lab.write(
        "/run/nodeup.more",
        "echo starting >&2; echo 'will retry: access denied' >&2; printf half >&2; sleep 600",
    );
    let run = lab.run(&(plan(&mirror(&lab).url("/nodeup"), "") + "    timeout: 4s")).exits(1);
    assert_eq!(run.error("node"), "timed out after 4s, running nodeup; its last message: will retry: access denied");
}

fn an_architecture_with_no_url_changes_nothing() {
    let lab = Lab::isolated();
    let server = mirror(&lab);
    let plan = format!("steps: {{node: {{uses: nodeup, with: {{urls: {{s390x: '{}'}}}}}}}}", server.url("/nodeup"));
    lab.run(&plan).fails("node", "there is no nodeup URL for a");
    assert!(server.requests().is_empty() && !lab.exists("/opt/kops"));
}

fn the_machine_id_and_sysctls_are_best_effort() {
    let lab = Lab::isolated();
    let tool = "/usr/local/sbin/systemd-machine-id-setup";
    lab.sh(&format!("echo uninitialized > /etc/machine-id; printf '#!/bin/sh\\nexit 9' > {tool}; chmod +x {tool}"));
    let sysctl = "sysctl: {net.ipv4.no_such_setting: 1, net.ipv4.tcp_rmem: 4096 90000 7000000},";
    let run = lab.run(&plan(&mirror(&lab).url("/nodeup"), sysctl)).ok();
    assert_contains(&run.stderr, "the machine has no id: systemd-machine-id-setup exited with status 9");
    assert_contains(&run.stderr, "cannot set net.ipv4.no_such_setting");
    assert_eq!(lab.sh("cat /proc/sys/net/ipv4/tcp_rmem"), "4096\t90000\t7000000");
    lab.run_again(&[]).unchanged();

    lab.write(tool, "#!/bin/sh\necho 0123456789abcdef0123456789abcdef > /etc/machine-id");
    assert_contains(&lab.run_again(&[]).ok().stderr, "gave the machine an id");
    lab.run_again(&[]).unchanged();
    assert_eq!(count(&lab, "nodeup"), 1);
}

fn credentials_that_nodeup_logs_are_masked() {
    let lab = Lab::isolated();
    lab.write("/run/nodeup.more", "echo \"key $S3_SECRET_ACCESS_KEY in $S3_REGION\" >&2; exit 1");
    lab.write_plan(&plan(
        &mirror(&lab).url("/nodeup"),
        "env: {S3_SECRET_ACCESS_KEY: marker-7f3a, S3_REGION: eu-north-1},",
    ));
    let run = lab.run_again(&["--verbose"]).fails("node", "key *** in eu-north-1");
    assert!(!run.stderr.contains("marker-7f3a"));
    lab.sh("! grep -r marker-7f3a state");
}

fn no_proxy_holds_across_a_redirect() {
    let lab = Lab::isolated();
    let direct = mirror(&lab);
    let target = direct.url("/nodeup");
    let proxy = Server::start(&lab, move |_| Reply::redirect(&target));
    let settings = format!("proxy: '{}', no-proxy: '.internal, 127.0.0.0/31',", proxy.url(""));
    lab.run(&plan("http://127.0.0.2:1/nodeup", &settings)).ok();
    let paths = |server: &Server| server.requests().into_iter().map(|request| request.path).collect::<Vec<_>>();
    assert_eq!([paths(&proxy), paths(&direct)], [["http://127.0.0.2:1/nodeup"], ["/nodeup"]]);
}

fn hash_of_selects_archive_or_program() {
    let lab = Lab::isolated();
    let url = Server::start(&lab, |_| Reply::new(200, gzip(STAND_IN))).url("/nodeup.gz");
    let of_archive = plan(&url, "decompress: true, hash-of: download,");
    lab.run(&of_archive).fails("node", "hash mismatch");
    assert!(!lab.exists("/opt/kops/bin/nodeup"));
    lab.run(&of_archive.replace(&sha256(STAND_IN), &sha256(gzip(STAND_IN)))).ok();
    lab.run_again(&[]).unchanged();
    lab.run(&plan(&url, "decompress: true,")).unchanged();
    assert_eq!(count(&lab, "nodeup"), 1);
}

fn machine_proxy_overrides_later_line_and_keeps_it() {
    let lab = Lab::isolated();
    let proxy = mirror(&lab).url("");
    lab.write("/etc/environment", format!("http_proxy={proxy}\nhttp_proxy=http://old.example\n"));
    lab.run(&plan("http://localhost:1/nodeup", &format!("proxy: '{proxy}', machine-proxy: true,"))).ok();
    let expected =
        format!("http_proxy=http://old.example\nhttp_proxy={proxy}\nhttps_proxy={proxy}\nno_proxy=\nNO_PROXY=\n");
    assert_eq!(lab.read("/etc/environment"), expected);
    lab.run_again(&[]).unchanged();
}

fn replaced_machine_proxy_leaves_no_old_lines() {
    let lab = Lab::isolated();
    let [old, new] = [mirror(&lab).url(""), mirror(&lab).url("")];
    lab.write("/etc/environment", "LANG=C\n");
    for proxy in [&old, &new] {
        lab.run(&plan("http://localhost:1/nodeup", &format!("proxy: '{proxy}', machine-proxy: true,"))).ok();
    }
    assert_eq!(lab.sh("grep ^http /etc/environment"), format!("http_proxy={new}\nhttps_proxy={new}"));
    lab.run(&plan(&format!("{new}/nodeup"), "")).ok();
    assert_eq!(lab.read("/etc/environment"), "LANG=C\n");
}

/// Changing `ip_forward` resets `accept_redirects`, which sorts before it.
fn sysctls_are_set_in_plan_order() {
    let lab = Lab::isolated();
    lab.sh("echo 1 > /proc/sys/net/ipv4/ip_forward; echo 0 > /proc/sys/net/ipv4/conf/all/accept_redirects");
    let sysctl = "sysctl: {net.ipv4.ip_forward: 0, net.ipv4.conf.all.accept_redirects: 0},";
    lab.run(&plan(&mirror(&lab).url("/nodeup"), sysctl)).ok();
    assert_eq!(lab.sh("cd /proc/sys/net/ipv4; cat ip_forward conf/all/accept_redirects"), "0\n0");
}

fn the_example_runs() {
    let lab = Lab::isolated();
    let var = format!("mirror={}", mirror(&lab).url(""));
    let run = || Run::of(lab.run_command(repository().join("examples/kops-node/plan.yaml")).args(["--var", &var]));
    run().ok();
    assert_contains(&lab.read("/opt/kops/conf/kube_env.yaml"), "ConfigBase: s3://demo-kops-state/demo.example.com\n");
    assert_contains(&lab.read("/run/nodeup.call"), "AWS_REGION=eu-west-1");
    run().unchanged();
}

/// Has the stand-in install a unit that runs `work`, and then run `start`, as nodeup's releases variously do.
fn with_unit(lab: &Lab, work: &str, start: &str) {
    lab.write("/run/work", format!("echo >> /run/unit.count\n{work}"));
    let unit = "[Service]\\nType=oneshot\\nExecStart=/bin/sh /run/work\\n[Install]\\nWantedBy=multi-user.target\\n";
    let install = format!("printf '{unit}' > /etc/systemd/system/$UNIT; systemctl daemon-reload");
    lab.write("/run/nodeup.more", format!("set -e; UNIT=kops-configuration.service; {install}; {start}"));
}

const WITHOUT_WAITING: &str = "systemctl enable $UNIT; systemctl restart --no-block $UNIT";
const WAITING: &str = "systemctl restart $UNIT; systemctl enable $UNIT";

fn success_is_the_units() {
    let lab = Lab::booted();
    lab.run(&plan(&mirror(&lab).url("/nodeup"), "")).fails("node", "has not installed kops-configuration.service");
    for start in [WAITING, WITHOUT_WAITING] {
        with_unit(&lab, "echo 'cannot reach the state store'; sleep 0.3; exit 1", start);
        let run = lab.run_again(&[]).fails("node", "kops-configuration.service failed (exit-code)");
        assert_contains(&run.error("node"), "cannot reach the state store");
    }
    with_unit(&lab, "sleep 0.5; touch /run/configured", WITHOUT_WAITING);
    lab.run_again(&[]).ok();
    assert!(lab.exists("/run/configured"));
    lab.run_again(&[]).unchanged();
    lab.run_again(&["--dry-run"]).unchanged();
    assert_eq!((count(&lab, "nodeup"), count(&lab, "unit")), (4, 3));

    // As on a later boot.
    lab.write("/run/work", "exit 1");
    lab.sh("! systemctl start kops-configuration");
    lab.run_again(&[]).fails("node", "kops-configuration.service failed");
}

fn a_unit_that_outlives_the_deadline_is_quoted_and_not_restarted() {
    let lab = Lab::booted();
    // Said again and again, since the journal may put systemd's own "Starting" after the first line.
    with_unit(&lab, "until [ -e /run/go ]; do echo 'waiting for kops-controller'; sleep 0.3; done", WITHOUT_WAITING);
    let plan = plan(&mirror(&lab).url("/nodeup"), "");
    let run = lab.run(&format!("{plan}    timeout: 8s")).fails("node", "timed out after 8s");
    assert_contains(&run.error("node"), "it is still running: waiting for kops-controller");
    lab.write("/run/go", "");
    lab.run(&plan).ok();
    assert_eq!((count(&lab, "nodeup"), count(&lab, "unit")), (1, 1));
}

fn unit_still_running_with_old_conf_is_restarted() {
    let lab = Lab::booted();
    let work = "conf=$(cat /opt/kops/conf/kube_env.yaml); touch /run/started
        while [ $conf = old ]; do sleep 0.1; done; echo $conf > /run/applied";
    with_unit(&lab, work, "systemctl enable $UNIT; systemctl start --no-block $UNIT");
    lab.write("/opt/kops/conf/kube_env.yaml", "old");
    lab.sh("sh /run/nodeup.more");
    wait_until("the unit has read the old conf file", || lab.exists("/run/started"));
    lab.run(&(plan(&mirror(&lab).url("/nodeup"), "") + "    timeout: 30s")).ok();
    assert_eq!(lab.read("/run/applied"), "one\n");
}

fn the_unit_runs_once_however_nodeup_starts_it() {
    let lab = Lab::booted();
    let url = mirror(&lab).url("/nodeup");
    for (start, round) in [WAITING, WAITING, WITHOUT_WAITING, "true"].into_iter().zip(1..) {
        with_unit(&lab, "", start);
        lab.run(&plan(&url, &format!("env: {{ROUND: {round}}},"))).ok();
        lab.run_again(&[]).unchanged();
        assert_eq!((count(&lab, "nodeup"), count(&lab, "unit")), (round, round), "{start}");
    }
}

fn the_machine_proxy_and_odd_text_reach_the_unit() {
    let lab = Lab::booted();
    let proxy = format!("http://me:p%40ss@127.0.0.1:{}", mirror(&lab).port);
    with_unit(&lab, "echo \"$https_proxy $no_proxy\" > /run/seen", WITHOUT_WAITING);
    lab.write("/etc/environment", "LANG=C");
    lab.write("/etc/dnf/dnf.conf", "[main]\ngpgcheck=1\n");
    lab.sh("ln -s dnf/dnf.conf /etc/yum.conf; rm /etc/systemd/system.conf");
    let journald = || lab.sh("systemctl show --property=MainPID systemd-journald");
    let before = journald();
    let settings = format!("proxy: '{proxy}', no-proxy: .internal, machine-proxy: true, restart-journald: true,");
    lab.run(&plan("http://localhost:1/nodeup", &settings)).ok();
    assert_eq!(lab.read("/run/seen"), format!("{proxy} .internal\n"));
    assert!(lab.read("/etc/environment").starts_with(&format!("LANG=C\nhttp_proxy={proxy}\n")));
    assert_eq!(lab.sh("test -L /etc/yum.conf; cat /etc/yum.conf"), format!("[main]\ngpgcheck=1\nproxy={proxy}"));
    wait_until("journald restarts", || journald() != before);
    lab.run_again(&[]).unchanged();

    // As nodeup writes them, with no quoting.
    let copy = r#"echo "OS_NAME=$OS_NAME" >/run/env; sed -i "s|^ExecStart.*|& $*\nEnvironmentFile=/run/env|" /etc/systemd/system/$UNIT"#;
    with_unit(
        &lab,
        r#"printf '%s\n' "$OS_NAME" "$4" >/run/seen"#,
        &format!("{copy}; systemctl daemon-reload; {WAITING}"),
    );
    let (value, argument) = ("-n it's \"é\" %h $HOME #1;`id`", "--cache=/é;#`id`*");
    lab.run(&plan(&mirror(&lab).url("/nodeup"), &format!("env: {{OS_NAME: {value:?}}}, args: [{argument:?}],"))).ok();
    assert_eq!(lab.read("/run/seen"), format!("{value}\n{argument}\n"));
}
