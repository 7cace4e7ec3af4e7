//! One outside plugin, run as root, tries all that it was not granted. Then all that it was, in a dry run.

use std::os::unix::net::UnixListener;

use crate::support::{BOOTABLE, Lab, LoopDevice, Need, Reply, Run, Server, assert_contains};

cases! {
    [Need::Root, BOOTABLE]:
        each_overreach_is_refused_and_the_machine_is_unchanged,
        a_dry_run_lists_what_was_granted_and_does_none_of_it;
}

/// Every file that a step could have changed, with its content and attributes, and the mounts and units.
fn machine(lab: &Lab) -> String {
    lab.sh(
        "find /etc /opt /srv /mnt /usr/local /var/log -path /var/log/journal -prune -o -printf '%p %m %U %s %T@ %l\n' | sort
         find state -path state/v1/cache -prune -o -name last-run.json -o -name plans.json -o -name lock -o -type f -print -exec cat {} +
         cat /proc/mounts; hostname; systemctl list-units --plain --no-legend --state=active '*.service' | cut -d' ' -f1",
    )
}

fn each_overreach_is_refused_and_the_machine_is_unchanged() {
    let lab = Lab::booted();
    let (server, disk) = (Server::start(&lab, |_| Reply::new(200, "")), LoopDevice::attach(&lab, 16));
    let socket = UnixListener::bind(lab.path("/run/engine.sock")).unwrap();
    socket.set_nonblocking(true).unwrap();
    lab.add_probe();
    lab.sh("mkdir /opt/acme; echo secret >/srv/other; cp /bin/true /srv/tool");
    lab.run("steps: {neighbour: {uses: probe.wasm, with: {tries: [[remember, note, theirs]]}}}").ok();
    let (before, blank) = (machine(&lab), disk.digest());
    let shell = |script: &str| format!("[run, sh, -c, '{script}']");
    let (note, url) = ("$DIR/state/v1/steps/neighbour/own-note", server.url("/"));
    lab.tries(
        "{write: [/opt/acme], run: [[sh, -c, '*']], service: [acme, dbus]}",
        &[
            ("[read, /srv/other]", "denied: read"),
            (&shell("cat /srv/other"), "*No such file"),
            ("[write, /etc/passwd, x]", "denied: write"),
            (&shell("echo x >>/etc/passwd"), "*Read-only file system"),
            ("[chmod, /etc/passwd, '666']", "denied: write"),
            (&shell("chmod 666 /etc/passwd"), "*Read-only file system"),
            ("[read, /run/engine.sock]", "denied: read"),
            (&shell("curl -sS --unix-socket /run/engine.sock http://engine/"), "*(7)"),
            (&shell("systemctl stop dbus"), "error: sh exited"),
            (&format!("[http, GET, '{url}']"), "denied: GET"),
            (&shell(&format!("curl -sS {url}")), "*(7)"),
            (&format!("[format, {}]", disk.node), "denied: format"),
            (&shell(&format!("mkfs.ext4 {}", disk.node)), "*does not exist"),
            ("[bind, /opt/acme, /etc]", "denied: mount"),
            (&shell("mount --bind /opt/acme /etc"), "*permission denied"),
            ("[run, /srv/tool]", "denied: run /srv/tool"),
            (&shell("/srv/tool"), "*not found"),
            (&format!("[read, {note}]"), "*No grant reaches bootwright's own state"),
            (&shell(&format!("cat {note}")), "*No such file"),
            ("[recall, ../neighbour/own-note]", "*is no key"),
            ("[sysctl, /proc/sys/kernel/hostname, taken]", "denied: write"),
            (&shell("hostname taken"), "*must be root"),
            ("[service, sshd, sh, -c, 'sleep 600']", "denied: service sshd"),
            ("[service, dbus, sh, -c, 'sleep 600']", "*a unit that bootwright did not write"),
        ],
    );
    assert_eq!((machine(&lab), disk.digest()), (before, blank));
    assert!(server.requests().is_empty() && socket.accept().is_err());
}

fn a_dry_run_lists_what_was_granted_and_does_none_of_it() {
    let lab = Lab::booted();
    let (server, disk) = (Server::start(&lab, |_| Reply::new(200, "")), LoopDevice::attach(&lab, 16));
    let (url, node) = (server.url(""), &disk.node);
    lab.add_probe();
    lab.sh("mkdir /opt/acme; cd /opt/acme; echo old | tee edited moved removed");
    let granted = [
        (
            "[write, /opt/acme/edited, new]".into(),
            "would write /opt/acme/edited (0644)\n    @@ -1 +1 @@\n    -old\n    +new".into(),
        ),
        ("[mkdir, /opt/acme/a/b]".into(), "would make the directory /opt/acme/a/b".into()),
        ("[link, /opt/acme/link, edited]".into(), "would link /opt/acme/link to edited".into()),
        ("[rename, /opt/acme/moved, /opt/acme/there]".into(), "would rename /opt/acme/moved".into()),
        ("[remove, /opt/acme/removed]".into(), "would remove /opt/acme/removed".into()),
        ("[chmod, /opt/acme, '700']".into(), "would set the mode and owner of /opt/acme".into()),
        ("[run, touch, /opt/acme/ran]".into(), "would run touch /opt/acme/ran".into()),
        ("[service, acme, sleep, '600']".into(), "would start the service acme: sleep 600".into()),
        (format!("[http, POST, '{url}/enrol']"), format!("would send POST {url}/enrol")),
        (
            format!("[download, '{url}/agent', /opt/acme/agent]"),
            format!("would download {url}/agent to /opt/acme/agent"),
        ),
        (format!("[format, {node}]"), format!("would format {node} as ext4")),
        (format!("[mount, {node}, /mnt/acme]"), format!("would mount {node} at /mnt/acme")),
        (format!("[persist, {node}, /mnt/acme]"), "would write /etc/fstab".into()),
        ("[bind, /opt/acme, /mnt/bound]".into(), "would mount /opt/acme at /mnt/bound".into()),
        ("[sysctl, /proc/sys/kernel/hostname, acme]".into(), "would set kernel.hostname to acme".into()),
        ("[remember, note, x]".into(), String::new()),
    ];
    let tries: Vec<&str> = granted.iter().map(|(words, _): &(String, String)| &**words).collect();
    lab.write_plan(&format!(
        "
steps:
  acme:
    uses: probe.wasm
    when: once
    with: {{tries: [{}]}}
    allow:
      write: [/opt/acme, /opt/absent, /proc/sys/kernel/hostname]
      run: [[touch, '*'], [sleep, '*']]
      service: [acme]
      http: ['* {url}']
      format: [{node}]
      mount: [{{device: {node}, at: /mnt/acme}}, {{device: /opt/acme, at: /mnt/bound}}]",
        tries.join(", ")
    ));
    let (before, blank) = (machine(&lab), disk.digest());
    let run = lab.bootwright(&["run", "--dry-run", "plan.yaml", "--state-dir", "state"]).ok();
    granted.iter().for_each(|(_, line)| assert_contains(&run.stdout, line));
    assert_eq!((machine(&lab), disk.digest()), (before, blank));
    assert!(server.requests().is_empty() && !lab.exists("state/v1/last-run.json"));
    let results = Run::of(&mut lab.run_command("plan.yaml")).ok().output("acme", "results");
    assert!(results.as_array().unwrap().iter().all(|result| result == "ok"), "a real run can do all that: {results:#}");
}
