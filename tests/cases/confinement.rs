//! The `run`, `service`, `network` and `unconfined` grants: what a step's programs can do.

use std::os::unix::net::UnixListener;

use crate::support::{BOOTWRIGHT, Lab, NOBODY, Need, Reply, Run, Server, assert_contains, wait_until};

cases! {
    [Need::Root]:
        only_matching_commands_run,
        a_program_sees_its_grants_and_nothing_else,
        a_program_has_no_way_to_more_privilege,
        a_program_has_the_network_only_if_granted,
        unconfined_lifts_it_all,
        a_grant_of_everything_still_hides_the_state,
        a_service_is_granted_by_name_and_confined,
        a_user_who_is_not_root_is_confined_too,
        files_may_be_replaced_while_a_program_starts,
        where_it_cannot_be_confined_a_program_is_refused;
}

const SHELL: &str = "run: [[bash, -c, '*']]";

fn shell(script: &str) -> String {
    format!("[run, bash, -c, '{script}']")
}

fn only_matching_commands_run() {
    let lab = Lab::isolated();
    lab.tries(
        "{run: [[echo, one, '*'], [printf, '**']], write: [out]}",
        &[
            ("[run, echo, one, two]", "ok: one two"),
            ("[run, printf, '%s-%s', a, b]", "ok: a-b"),
            ("[run, echo, other, two]", "*`run: [[echo, other, two]]`"),
            ("[run, echo, one, two, three]", "denied: run echo"),
            ("[run, touch, $DIR/out/file]", "denied: run touch"),
        ],
    );
    assert!(!lab.exists("out/file"));
}

fn a_program_sees_its_grants_and_nothing_else() {
    let lab = Lab::isolated();
    lab.sh(
        "mkdir in other; echo given >in/file; echo secret >other/file; ln -s $DIR/other in/out; ln -s $DIR/in /alias",
    );
    let _socket = UnixListener::bind(lab.path("/run/daemon.sock")).unwrap();
    lab.tries(
        &format!("{{{SHELL}, read: [/alias], write: [out]}}"),
        &[
            (&shell("cat /alias/file | tee $DIR/out/copy /tmp/scratch"), "ok: given"),
            (&shell("cat $DIR/other/file"), "*No such file"),
            (&shell("cat /alias/out/file"), "*No such file"),
            (&shell("cat /etc/shadow"), "*No such file"),
            (&shell("ls /run/daemon.sock"), "*No such file"),
            (&shell("echo x >/alias/file"), "*Read-only file system"),
            (&shell("chmod 777 /alias/file"), "*Read-only file system"),
            (&shell("touch /usr/bin/planted"), "*Read-only file system"),
            (&shell("echo /proc/[0-9]*"), "ok: /proc/1 /proc/2"),
        ],
    );
    assert_eq!((&*lab.read("out/copy"), &*lab.read("in/file"), lab.mode("in/file")), ("given\n", "given\n", 0o644));
    assert!(!lab.exists("/usr/bin/planted") && !lab.exists("/tmp/scratch"));
}

fn a_program_has_no_way_to_more_privilege() {
    let lab = Lab::isolated();
    let before = lab.sh("hostname");
    lab.tries(
        &format!("{{{SHELL}, write: [out]}}"),
        &[
            (
                &shell("grep -E \"CapBnd|NoNewPrivs\" /proc/self/status | xargs"),
                "ok: CapBnd: 0000000000000400 NoNewPrivs: 1",
            ),
            (&shell("cp /bin/true $DIR/out/true && chmod u+s $DIR/out/true"), "*Operation not permitted"),
            (&shell("mknod $DIR/out/null c 1 3"), "*Operation not permitted"),
            (&shell("mount -t tmpfs none $DIR/out"), "*permission denied"),
            (&shell("echo other >/proc/sys/kernel/hostname"), "*Permission denied"),
        ],
    );
    assert_eq!((lab.mode("out/true"), lab.exists("out/null"), lab.sh("hostname")), (0o755, false, before));
}

fn a_program_has_the_network_only_if_granted() {
    let lab = Lab::isolated();
    let server = Server::start(&lab, |_| Reply::new(200, "reached"));
    let fetch = format!("[run, curl, --silent, --show-error, '{}']", server.url("/"));
    lab.tries(&format!("{{run: [[curl, '**']], http: ['{}']}}", server.url("")), &[(&fetch, "*Failed to connect")]);
    assert!(server.requests().is_empty());
    lab.tries("{run: [[curl, '**']], network: true}", &[(&fetch, "ok: reached")]);
}

fn unconfined_lifts_it_all() {
    let lab = Lab::isolated();
    let write = shell("echo loose >/etc/planted");
    lab.tries(&format!("{{{SHELL}}}"), &[(&write, "*Permission denied")]);
    assert!(!lab.exists("/etc/planted"));
    lab.tries(&format!("{{{SHELL}, unconfined: true}}"), &[(&write, "ok")]);
    assert_eq!(lab.read("/etc/planted"), "loose\n");
    let plan = "steps: {add: {uses: users, allow: {read: [/etc]}, with: {users: [{name: eve}]}}}";
    lab.run(plan).refused("unconfined: true");
    assert!(!lab.read("/etc/passwd").contains("eve:"));
}

fn a_grant_of_everything_still_hides_the_state() {
    let lab = Lab::isolated();
    let tries =
        [(&*shell("head -1 $DIR/plan.yaml"), "ok: version: 1"), (&shell("ls $DIR/state/v1"), "*Permission denied")];
    lab.tries(&format!("{{{SHELL}, read: [/]}}"), &tries);
}

fn a_service_is_granted_by_name_and_confined() {
    let lab = Lab::isolated();
    let script = "'echo x >/etc/planted; echo $? >$DIR/out/status; exec sleep 600'";
    lab.tries(
        &format!("{{{SHELL}, service: [agent], write: [out]}}"),
        &[
            (&format!("[service, agent, bash, -c, {script}]"), "ok"),
            (&format!("[service, sshd, bash, -c, {script}]"), "denied: service sshd"),
            ("[service, agent, sleep, '700']", "denied: run sleep"),
        ],
    );
    wait_until("the service runs", || lab.sh("pgrep -cfx 'sleep 600' || true") == "1");
    assert_eq!((&*lab.read("out/status"), lab.exists("/etc/planted")), ("1\n", false));
    let replacement = [("[service, agent, bash, -c, 'exec sleep 800']", "ok")];
    lab.tries(&format!("{{{SHELL}, service: [agent]}}"), &replacement);
    wait_until("the old one is replaced", || lab.sh("pgrep -a sleep | cut -d' ' -f2-") == "sleep 800");
}

const CONFINED_EXEC: &str = "
steps:
  one:
    uses: exec
    allow: {run: [[sh, -c, '*']], write: [out]}
    with: {command: [sh, -c, 'id -u >$DIR/out/id; ls $DIR']}";

fn a_user_who_is_not_root_is_confined_too() {
    let lab = Lab::isolated();
    lab.write_plan(CONFINED_EXEC);
    lab.sh(&format!("cp {BOOTWRIGHT} .; chown -R {NOBODY} ."));
    let as_nobody = format!(
        "setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups ./bootwright run plan.yaml --json --state-dir state"
    );
    let run = Run::of(lab.command("sh").args(["-c", &as_nobody])).ok();
    assert_eq!((run.output("one", "stdout"), lab.read("out/id")), ("out".into(), format!("{NOBODY}\n")));
}

fn files_may_be_replaced_while_a_program_starts() {
    let lab = Lab::isolated();
    lab.sh(&format!("echo given >key; chown {NOBODY} key; chmod 600 key"));
    let step = "{uses: exec, allow: {run: [[cat, '**']], read: [key]}, with: {user: nobody, command: [cat, $DIR/key, /etc/group]}}";
    let names = || (0..30).map(|number| format!("s{number}"));
    let replace =
        "until [ -e stop ]; do for file in /etc/group key; do cp -p $file $file+; mv $file+ $file; done; done";
    let mut replacer = lab.command("sh").args(["-ec", replace]).spawn().unwrap();
    let run = lab.run(&format!("steps:\n{}", names().map(|name| format!("  {name}: {step}\n")).collect::<String>()));
    lab.write("stop", "");
    assert!(replacer.wait().unwrap().success());
    let (run, whole) = (run.ok(), lab.sh("cat key /etc/group"));
    names().for_each(|name| assert_eq!(run.output(&name, "stdout"), whole));
}

fn where_it_cannot_be_confined_a_program_is_refused() {
    let lab = Lab::isolated();
    lab.write_plan(CONFINED_EXEC);
    let mut without_namespaces = lab.command("setpriv");
    without_namespaces.args(["--bounding-set=-sys_admin", BOOTWRIGHT, "run", "plan.yaml", "--state-dir", "state"]);
    assert_contains(&Run::of(&mut without_namespaces).exits(1).stderr, "is not run, as this machine cannot confine it");
    assert!(!lab.exists("out/id"));
}
