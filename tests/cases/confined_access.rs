//! A confined program gets exactly what its grants say, on every supported kernel.

use std::os::unix::net::UnixListener;
use std::process::Command;

use crate::support::{BOOTABLE, BOOTWRIGHT, Lab, NOBODY, Need, Run, assert_contains, wait_until};

cases! {
    [Need::Root]:
        service_sees_replaced_files,
        unprivileged_service_sees_replaced_files,
        replaced_file_is_never_seen_empty,
        service_follows_a_retargeted_symlink_but_no_new_one,
        read_grant_of_root_leaves_a_temporary_directory,
        etc_grant_keeps_symlinked_resolver_file,
        proc_grants_hide_other_processes,
        read_grant_denies_socket_connections,
        program_can_connect_to_its_own_socket,
        untrusted_environment_cannot_widen_a_run_grant,
        dry_run_mounts_write_paths_read_only,
        missing_write_path_can_become_a_file_after_a_program,
        service_can_reopen_its_standard_error,
        released_launch_file_starts;
    [Need::Root, Need::Program("strace")]:
        landlock_abi_1_allows_renames_and_still_confines,
        landlock_abi_1_service_sees_replaced_files,
        landlock_abi_6_masks_sockets_under_read_grants,
        masks_in_a_replaced_directory_do_not_propagate_to_the_host;
    [Need::Root, BOOTABLE]: systemd_service_sees_replaced_resolver_file;
}

const RUN_ARGUMENTS: [&str; 5] = ["run", "--json", "--state-dir", "state", "plan.yaml"];

fn write_script_plan(lab: &Lab, grants: &str, script: &str) {
    lab.write_plan(&format!(
        "steps: {{script: {{uses: exec, allow: {{run: [[bash, '**']], {grants}}}, with: {{command: [bash, -c, '{script}']}}}}}}"
    ));
}

#[track_caller]
fn get_script_output(command: &mut Command) -> String {
    Run::of(command).ok().output("script", "stdout").as_str().unwrap().into()
}

#[track_caller]
fn run_script(lab: &Lab, grants: &str, script: &str) -> String {
    write_script_plan(lab, grants, script);
    get_script_output(&mut lab.run_command("plan.yaml"))
}

/// Runs the plan as on an older kernel: the first Landlock call of each process, its version query, returns `version`.
fn build_command_with_landlock_abi(lab: &Lab, version: u8) -> Command {
    let mut command = lab.command("strace");
    command.args(["--daemonize", "--follow-forks", "--output=/dev/null", "--trace=landlock_create_ruleset"]);
    command.arg(format!("--inject=landlock_create_ruleset:retval={version}:when=1"));
    command.args(["--seccomp-bpf", BOOTWRIGHT]).args(RUN_ARGUMENTS);
    command
}

/// Starts a service under strace, which would keep pipes open for as long as the service runs.
fn start_traced_service(lab: &Lab, version: u8) {
    let log = std::fs::File::create(lab.path("run.log")).unwrap();
    let mut command = build_command_with_landlock_abi(lab, version);
    let status = command.stdout(log.try_clone().unwrap()).stderr(log).status().unwrap();
    assert!(status.success(), "{}", lab.read("run.log"));
}

/// The service runs `script` repeatedly, and publishes its latest output in `out/latest`.
fn write_service_plan(lab: &Lab, read: &str, write: &str, script: &str) {
    lab.write_plan(&format!(
        "
steps:
  agent:
    uses: service
    allow: {{service: [agent], run: [[bash, '**']], read: [{read}], write: [out, {write}]}}
    with:
      name: agent
      command: [bash, -c, 'cd $DIR/out; while sleep .05; do {{ {script}; }} >next 2>&1; mv next latest; done']"
    ));
}

#[track_caller]
fn wait_for_output(lab: &Lab, expected: &str) {
    wait_until(&format!("the service prints {expected:?}"), || lab.sh("cat out/latest | xargs") == expected);
}

fn assert_service_sees_replaced_files(lab: &Lab, start_service: impl FnOnce()) {
    lab.sh("rm -f /etc/resolv.conf /etc/timezone; mkdir -p /run/resolver /srv/keys /srv/logs
            echo r1 >/run/resolver/conf; ln -s /run/resolver/conf /etc/resolv.conf
            echo c1 >/srv/conf; echo k1 >/srv/keys/key; install -m 666 /dev/null /srv/logs/log");
    let script = "cat /etc/resolv.conf /srv/conf /srv/keys/key; cat /etc/timezone 2>/dev/null; echo x >>/srv/logs/log";
    write_service_plan(lab, "/srv/conf, /srv/keys", "/srv/logs/log", script);
    start_service();
    wait_for_output(lab, "r1 c1 k1");
    lab.sh("cd /srv; echo r2 >/run/resolver/new; mv /run/resolver/{new,conf}; echo c2 >new; mv new conf
            mkdir new; echo k2 >new/key; mv keys old; mv new keys; echo UTC >/etc/timezone
            mv logs/log logs/log.1; install -m 666 /dev/null logs/new; mv logs/new logs/log");
    wait_for_output(lab, "r2 c2 k2 UTC");
    wait_until("the service appends to the new log", || !lab.read("/srv/logs/log").is_empty());
    lab.sh("echo r3 >/etc/new; mv /etc/new /etc/resolv.conf");
    wait_for_output(lab, "r3 c2 k2 UTC");
}

fn service_sees_replaced_files() {
    let lab = Lab::isolated();
    assert_service_sees_replaced_files(&lab, || drop(lab.run_again(&[]).ok()));
    lab.run_again(&[]).unchanged();
    lab.run_again(&["--dry-run"]).unchanged();
}

fn unprivileged_service_sees_replaced_files() {
    let lab = Lab::isolated();
    assert_service_sees_replaced_files(&lab, || {
        let (user, arguments) = (format!("--reuid {NOBODY} --regid {NOBODY} --clear-groups"), RUN_ARGUMENTS.join(" "));
        lab.sh(&format!("cp {BOOTWRIGHT} .; chown -R {NOBODY} .; setpriv {user} ./bootwright {arguments}"));
    });
}

fn landlock_abi_1_service_sees_replaced_files() {
    let lab = Lab::isolated();
    assert_service_sees_replaced_files(&lab, || start_traced_service(&lab, 1));
}

fn systemd_service_sees_replaced_resolver_file() {
    let lab = Lab::booted();
    lab.sh("umount /etc/resolv.conf || true; rm -f /etc/resolv.conf; echo old >/etc/resolv.conf");
    write_service_plan(&lab, "", "", "cat /etc/resolv.conf");
    lab.run_again(&[]).ok();
    wait_for_output(&lab, "old");
    let get_pid = || lab.sh("systemctl show --value --property MainPID agent");
    let pid = get_pid();
    lab.sh("echo new >/etc/new; mv /etc/new /etc/resolv.conf");
    wait_for_output(&lab, "new");
    assert_eq!(get_pid(), pid);
    lab.sh("systemctl stop agent; ! pgrep -f 'while [s]leep'");
}

fn replaced_file_is_never_seen_empty() {
    let lab = Lab::isolated();
    lab.sh("echo 0 >/srv/counter; mkdir out");
    let reader =
        "while read -r value </srv/counter; do [ -e out/$value ] || : >out/$value; [ $value != 3 ] || exit 0; done";
    write_script_plan(&lab, "read: [/srv/counter], write: [out]", &format!("cd $DIR; {reader}; exit 1"));
    let mut run = lab.run_command("plan.yaml").stdout(std::process::Stdio::null()).spawn().unwrap();
    for value in 0..3 {
        wait_until("the program reads the value", || lab.exists(&format!("out/{value}")));
        lab.sh(&format!("echo {} >/srv/new; mv /srv/new /srv/counter", value + 1));
    }
    assert!(run.wait().unwrap().success());
}

fn service_follows_a_retargeted_symlink_but_no_new_one() {
    let lab = Lab::isolated();
    lab.sh("mkdir /srv/live /srv/archive; cd /srv; echo one >archive/1; ln -s ../archive/1 live/cert; echo a >clock");
    write_service_plan(&lab, "/srv/live/cert, /srv/clock", "", "cat /srv/live/cert /srv/clock");
    lab.run_again(&[]).ok();
    wait_for_output(&lab, "one a");
    lab.sh("cd /srv; echo two >archive/2; ln -sf ../archive/2 live/cert");
    wait_for_output(&lab, "two a");
    lab.sh("cd /srv; echo private >other; ln -s /srv/other archive/3; ln -sf ../archive/3 live/cert");
    // The second replacement is mounted only after a complete poll has seen the symlink.
    for value in ["b", "c"] {
        lab.sh(&format!("cd /srv; echo {value} >new; mv new clock"));
        wait_for_output(&lab, &format!("two {value}"));
    }
}

fn read_grant_of_root_leaves_a_temporary_directory() {
    assert_eq!(run_script(&Lab::isolated(), "read: [/]", "file=$(mktemp); echo x >$file; cat $file"), "x");
}

fn masks_in_a_replaced_directory_do_not_propagate_to_the_host() {
    let lab = Lab::isolated();
    lab.sh("mount --make-rshared /; mkdir /run/daemon /run/new");
    write_service_plan(&lab, "/run/daemon", "", "stat -c %F /run/daemon/*");
    start_traced_service(&lab, 6);
    lab.sh("mv -T /run/new /run/daemon");
    start_listener(&lab, "/run/daemon/socket");
    wait_for_output(&lab, "character special file");
    assert_eq!(lab.sh("stat -c %F /run/daemon/socket"), "socket");
}

fn etc_grant_keeps_symlinked_resolver_file() {
    let lab = Lab::isolated();
    lab.sh("mkdir /run/resolver /run/app; echo stub >/run/resolver/conf; ln -sf ../run/resolver/conf /etc/resolv.conf
            echo app >/run/app/file");
    assert_eq!(run_script(&lab, "read: [/etc]", "cat /etc/resolv.conf"), "stub");
    assert_eq!(run_script(&lab, "read: [/, /run/app]", "cat /etc/resolv.conf /run/app/file"), "stub\napp");
}

fn proc_grants_hide_other_processes() {
    let lab = Lab::isolated();
    lab.sh("mkdir -p /srv/chroot/proc; mount -t proc proc /srv/chroot/proc; sleep 600 >/dev/null 2>&1 &");
    let script = "echo /proc/[0-9]* /srv/chroot/proc/[0-9]*; head -c 8 /proc/meminfo";
    assert_eq!(run_script(&lab, "read: [/proc, /srv]", script), "/proc/1 /proc/2 /srv/chroot/proc/[0-9]*\nMemTotal");
    let script = "head -c 5 /proc/net/dev; echo >/dev/null";
    assert_eq!(run_script(&lab, "read: [/proc/mounts, /proc/net, /dev/null]", script), "Inter");
    lab.tries("{read: [/srv]}", &[("[read, /srv/chroot/proc/1/environ]", "denied: read")]);
}

fn bind_socket(lab: &Lab, path: &str) -> UnixListener {
    let listener = UnixListener::bind(lab.path(path)).unwrap();
    listener.set_nonblocking(true).unwrap();
    listener
}

/// Prints the exit code of curl: 7 if it cannot connect, and 28 if it connects and times out.
fn build_connect_script(path: &str) -> String {
    format!("curl -sm .3 --unix-socket {path} http://localhost/; echo $?")
}

/// Listens inside the lab, so that the socket appears in its /proc/net/unix under `path`.
fn start_listener(lab: &Lab, path: &str) {
    let perl = "my $socket = IO::Socket::UNIX->new(Local => $ARGV[0], Listen => 4096) or die; sleep 600";
    lab.sh(&format!("perl -MIO::Socket::UNIX -e '{perl}' {path} >/dev/null 2>&1 &"));
    wait_until("the socket exists", || lab.exists(path));
}

fn read_grant_denies_socket_connections() {
    let lab = Lab::isolated();
    lab.sh("mkdir /run/daemon");
    start_listener(&lab, "/run/daemon/socket");
    let script = build_connect_script("/run/daemon/socket");
    for granted in ["/run", "/run/daemon", "/run/daemon/socket"] {
        assert_eq!(run_script(&lab, &format!("read: [{granted}]"), &script), "7", "read: [{granted}]");
    }
    for granted in ["/run/daemon", "/run/daemon/socket"] {
        assert_eq!(run_script(&lab, &format!("write: [{granted}]"), &script), "28", "write: [{granted}]");
    }
}

fn landlock_abi_6_masks_sockets_under_read_grants() {
    let lab = Lab::isolated();
    lab.sh("mkdir /run/daemon");
    start_listener(&lab, "/run/daemon/early");
    write_script_plan(&lab, "read: [/run]", &build_connect_script("/run/daemon/early"));
    assert_eq!(get_script_output(&mut build_command_with_landlock_abi(&lab, 6)), "7");
    write_script_plan(&lab, "read: [/run], write: [/run/daemon]", &build_connect_script("/run/daemon/early"));
    assert_eq!(get_script_output(&mut build_command_with_landlock_abi(&lab, 6)), "28");

    write_service_plan(&lab, "/run/daemon", "", "stat -c %F /run/daemon/*");
    start_traced_service(&lab, 6);
    wait_for_output(&lab, "character special file");
    start_listener(&lab, "/run/daemon/late");
    wait_for_output(&lab, "character special file character special file");
}

fn program_can_connect_to_its_own_socket() {
    let perl = "$s = IO::Socket::UNIX->new(Local => q(/run/own), Listen => 1); \
                print IO::Socket::UNIX->new(Peer => q(/run/own)) ? q(connected) : $!";
    let script = format!("perl -MIO::Socket::UNIX -e ''{perl}''");
    assert_eq!(run_script(&Lab::isolated(), "read: [/srv]", &script), "connected");
}

fn untrusted_environment_cannot_widen_a_run_grant() {
    let lab = Lab::isolated();
    lab.sh("mkdir out; echo 'touch $DIR/out/ran' | tee out/startup out/id >/dev/null; chmod +x out/id
            echo 'id -u' >/srv/script");
    let build_try = |name: &str, value: &str| format!("[run-with, {name}, '{value}', bash, /srv/script]");
    let denied = "*which can make it run code that the `run` grant does not name";
    lab.tries(
        "{run: [[bash, /srv/script]], read: [/srv/script], write: [out]}",
        &[
            (&build_try("BASH_ENV", "$DIR/out/startup"), denied),
            (&build_try("LD_PRELOAD", "$DIR/out/library.so"), denied),
            (&build_try("PATH", "$DIR/out:/bin"), denied),
            (&build_try("PATH", ":/bin"), denied),
            (&build_try("HOME", "$DIR/out"), denied),
            (&build_try("PATH", "/usr/bin:/bin"), "ok: 0"),
            (&build_try("ACME_DIRECTORY", "$DIR/out"), "ok: 0"),
        ],
    );
    assert!(!lab.exists("out/ran"));
    lab.run(
        "
steps:
  own:
    uses: exec
    allow: {run: [[bash, /srv/script]], read: [/srv/script], write: [out]}
    with: {command: [bash, /srv/script], env: {BASH_ENV: $DIR/out/startup}}",
    )
    .ok();
    assert!(lab.exists("out/ran"), "the plan's author may set any variable");
}

fn dry_run_mounts_write_paths_read_only() {
    let lab = Lab::isolated();
    lab.write("/srv/data", "kept");
    let socket = bind_socket(&lab, "/srv/socket");
    let script = format!(
        "cat /srv/data >/tmp/copy && cat /tmp/copy; rm /srv/data 2>&1; {}",
        build_connect_script("/srv/socket")
    );
    lab.write_plan(&format!(
        "steps: {{script: {{uses: exec, allow: {{run: [[+safe, sh, '**']], write: [/srv]}}, with: {{command: [sh, -c, '{script}']}}}}}}"
    ));
    let output = get_script_output(lab.run_command("plan.yaml").arg("--dry-run"));
    assert_eq!(output, "keptrm: cannot remove '/srv/data': Read-only file system\n28");
    assert!(lab.exists("/srv/data") && socket.accept().is_ok());
    lab.run_again(&[]).ok();
    assert!(!lab.exists("/srv/data"));
}

fn missing_write_path_can_become_a_file_after_a_program() {
    let lab = Lab::isolated();
    lab.tries(
        "{run: [[touch, '*']], write: [/srv/file, /srv/link, /srv/later, /srv/used, /srv/empty]}",
        &[
            ("[run, touch, /srv/used/entry]", "ok"),
            ("[exists, /srv/file]", "ok: false"),
            ("[read, /srv/file]", "*No such file"),
            ("[write, /srv/file, content]", "ok"),
            ("[link, /srv/link, file]", "ok"),
            ("[write, /srv/used, content]", "*it is a directory"),
            ("[mkdir, /srv/empty]", "ok"),
            ("[exists, /srv/empty]", "ok: true"),
            ("[write, /srv/empty, content]", "*it is a directory"),
        ],
    );
    lab.run("steps: {files: {uses: files, with: {files: [{path: /srv/later, content: later}]}}}").ok();
    assert_eq!(lab.sh("cat /srv/link /srv/later"), "contentlater");
}

fn service_can_reopen_its_standard_error() {
    let lab = Lab::isolated();
    lab.run(
        "
steps:
  agent:
    uses: service
    allow: {service: [agent], run: [[sh, '**']]}
    with: {name: agent, command: [sh, -ec, 'echo reopened >>/dev/stderr; exec sleep 600']}",
    )
    .ok();
    wait_until("the log has the line", || lab.read("/var/log/bootwright/agent.log") == "reopened\n");
}

fn released_launch_file_starts() {
    let lab = Lab::isolated();
    let released = r#"{"program":{"path":"/usr/bin/touch","argv":["touch","/srv/started"],"env":[],"cwd":"/","user":null,
        "confinement":{"exposed":[{"named":"/srv","real":"/srv","writable":true}],"hidden":[],"network":false}},
        "open_files":null}"#;
    lab.write("launch.json", released);
    lab.bootwright(&["__launch", "launch.json"]).ok();
    assert!(lab.exists("/srv/started"));
}

fn landlock_abi_1_allows_renames_and_still_confines() {
    let lab = Lab::isolated();
    lab.sh("mkdir -p out/a out/b in; touch out/a/file");
    // Unlike `mv`, these do not fall back to copying.
    let script = "exec 2>&1; cd $DIR; perl -e ''rename q(out/a/file), q(out/b/file) or die $!''; ln out/b/file out/a/link; \
                  touch /tmp/scratch /run/scratch in/file /etc/planted; echo other >/proc/sys/kernel/domainname; \
                  unshare --user --keep-caps --mount true; true";
    write_script_plan(&lab, "read: [in], write: [out]", script);
    let output = get_script_output(&mut build_command_with_landlock_abi(&lab, 1));
    assert_eq!(lab.sh("find in out -type f | sort | xargs"), "out/a/link out/b/file");
    for denied in ["in/file'", "/etc/planted'", "domainname"] {
        assert_contains(&output, &format!("{denied}: Read-only file system"));
    }
    assert_contains(&output, "cannot change root filesystem propagation: Operation not permitted");
    assert!(!output.contains("scratch"), "{output}");
}
