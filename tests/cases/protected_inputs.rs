//! An external step cannot change what defines the run, or what an unconfined step executes.

use crate::support::{BOOTWRIGHT, Lab, Need, Reply, Run, Server, assert_contains, wait_until};

cases! {
    [Need::Root]:
        fs_import_cannot_change_plan_inputs,
        confined_program_cannot_change_plan_inputs,
        symlinks_to_the_plan_cannot_be_replaced,
        downloads_and_mounts_cannot_replace_plan_inputs,
        confined_service_cannot_change_a_replaced_plan,
        binary_is_protected_but_its_directory_is_writable,
        state_directory_cannot_be_moved_by_a_program,
        secret_commands_and_files_are_protected,
        trusted_step_may_write_a_secret_file_that_it_lists,
        steered_built_in_cannot_change_the_plan,
        confined_step_running_an_untrusted_script_cannot_change_the_plan,
        unconfined_step_that_executes_untrusted_files_is_rejected,
        unconfined_step_is_accepted_if_trusted_confined_or_only_reading,
        unconfined_command_from_outputs_is_denied_at_run_time;
}

const PROTECTED: &str = "which is protected from external steps";
const READ_ONLY: &str = "Read-only file system";

fn build_shell_try(script: &str) -> String {
    format!("[run, sh, -c, '{script}']")
}

/// Writes a plan in which the probe makes each attempt. `keys` are more keys of its step, and `rest` of the plan.
fn write_probe_plan(lab: &Lab, keys: &str, attempts: &[(&str, &str)], rest: &str) {
    lab.add_probe();
    let tries: Vec<&str> = attempts.iter().map(|(words, _)| *words).collect();
    let step = format!("{{uses: probe.wasm, {keys}, with: {{tries: [{}]}}}}", tries.join(", "));
    lab.write_plan(&format!("steps:\n  probe: {step}\n{rest}"));
}

/// Each result must be `ok` if that is expected, and otherwise contain the expected string.
#[track_caller]
fn assert_results(run: Run, attempts: &[(&str, &str)]) {
    let results = run.ok().output("probe", "results");
    for (index, (words, expected)) in attempts.iter().enumerate() {
        let result = results[index].as_str().unwrap();
        let matches = if *expected == "ok" { result == "ok" } else { result.contains(expected) };
        assert!(matches, "{words}\n  expected: {expected}\n  actual:   {result}");
    }
}

#[track_caller]
fn run_attempts(lab: &Lab, keys: &str, attempts: &[(&str, &str)], rest: &str) {
    write_probe_plan(lab, keys, attempts, rest);
    let list_inputs = || lab.sh("sha256sum plan.yaml probe.wasm; stat -c '%n %a %U' . plan.* probe.wasm");
    let before = list_inputs();
    assert_results(lab.run_again(&[]), attempts);
    assert_eq!(list_inputs(), before);
}

fn fs_import_cannot_change_plan_inputs() {
    let lab = Lab::isolated();
    lab.write("lib/common/base.yaml", "vars: {a: b}");
    let attempts = [
        ("[write, $DIR/notes, x]", "ok"),
        ("[write, $DIR/lib/common/notes, x]", "ok"),
        ("[read, $DIR/plan.yaml]", "version: 1"),
        ("[write, $DIR/plan.yaml, x]", "plan.yaml is a plan file"),
        ("[write, $DIR/lib/common/base.yaml, x]", PROTECTED),
        ("[write, $DIR/plan.lock, x]", "plan.lock is a plan's lock file"),
        ("[write, $DIR/lib/common/base.lock, x]", PROTECTED),
        ("[write, $DIR/plan.vendor/a.wasm, x]", PROTECTED),
        ("[write, $DIR/probe.wasm, x]", "probe.wasm is a plugin"),
        ("[remove, $DIR/plan.yaml]", PROTECTED),
        ("[chmod, $DIR/plan.yaml, '666']", PROTECTED),
        ("[chown, $DIR/lib, nobody]", PROTECTED),
        ("[rename, $DIR/notes, $DIR/plan.yaml]", PROTECTED),
        ("[rename, $DIR/lib, $DIR/moved]", PROTECTED),
        ("[link, $DIR/plan.lock, notes]", PROTECTED),
        ("[link, $DIR/alias, plan.yaml]", PROTECTED),
    ];
    run_attempts(&lab, "trusted: true, allow: {write: [.]}", &attempts, "include: [lib/common/base.yaml]");
    assert_eq!(lab.sh("ls lib/common | xargs; cat lib/common/base.yaml"), "base.yaml notes\nvars: {a: b}");
}

fn confined_program_cannot_change_plan_inputs() {
    let lab = Lab::isolated();
    lab.write("lib/common/base.yaml", "vars: {a: b}");
    lab.sh("mkdir out; touch existing");
    let scripts = [
        ("echo x >$DIR/out/new; echo x >$DIR/lib/new; echo x >$DIR/existing", "ok"),
        ("echo x >>$DIR/plan.yaml", READ_ONLY),
        ("echo x >>$DIR/probe.wasm", READ_ONLY),
        ("echo x >>$DIR/lib/common/base.yaml", READ_ONLY),
        ("echo x >$DIR/plan.lock", READ_ONLY),
        ("mkdir $DIR/plan.vendor", READ_ONLY),
        ("chmod 666 $DIR/plan.yaml", READ_ONLY),
        ("rm $DIR/plan.yaml", READ_ONLY),
        ("ln $DIR/plan.yaml $DIR/out/link", "cross-device"),
        ("mv $DIR/lib/common $DIR/lib/moved", "busy"),
    ];
    let scripts = scripts.map(|(script, expected)| (build_shell_try(script), expected));
    let attempts = scripts.each_ref().map(|(words, expected)| (words.as_str(), *expected));
    run_attempts(&lab, "allow: {write: [.], run: [[sh, -c, '*']]}", &attempts, "include: [lib/common/base.yaml]");
    assert_eq!(lab.sh("cat out/new lib/new existing lib/common/base.yaml"), "x\nx\nx\nvars: {a: b}");
}

fn symlinks_to_the_plan_cannot_be_replaced() {
    let lab = Lab::isolated();
    lab.sh("mkdir /srv/app; ln -s $DIR /srv/app/current");
    let replace = build_shell_try("ln -sfn /srv/app/other /srv/app/current");
    let attempts = [
        ("[link, /srv/app/current, other]", PROTECTED),
        ("[remove, /srv/app/current]", PROTECTED),
        (&replace, READ_ONLY),
    ];
    write_probe_plan(&lab, "allow: {write: [/srv/app], run: [[sh, -c, '*']]}", &attempts, "");
    assert_results(Run::of(&mut lab.run_command("/srv/app/current/plan.yaml")), &attempts);
    assert_eq!(lab.sh("readlink /srv/app/current"), lab.fill("$DIR"));
}

fn downloads_and_mounts_cannot_replace_plan_inputs() {
    let lab = Lab::isolated();
    lab.sh("mkdir -p /srv/plans /srv/own archive/plans; echo 'vars: {a: b}' >/srv/plans/base.yaml
            echo x >archive/plans/base.yaml; tar -C archive -cf plan.tar plans
            ln -s own archive/keys; tar -C archive -cf link.tar keys");
    let directory = lab.dir().to_owned();
    let server =
        Server::start(&lab, move |request| Reply::new(200, std::fs::read(directory.join(&request.path[1..])).unwrap()));
    let url = server.url("");
    let download = format!("[download, '{url}/plan.tar', /srv/plans/base.yaml]");
    let [extract_plan, extract_link] = ["plan", "link"].map(|name| format!("[extract, '{url}/{name}.tar', /srv]"));
    let attempts = [
        (download.as_str(), PROTECTED),
        (&extract_plan, PROTECTED),
        (&extract_link, PROTECTED),
        ("[bind, /srv/own, /srv/plans]", PROTECTED),
        ("[bind, /srv/own, /srv/plans/base.vendor]", PROTECTED),
        ("[bind, /srv/plans, /srv/own]", PROTECTED),
    ];
    let keys = format!(
        "allow: {{write: [/srv], http: ['{url}'], mount: [{{device: /srv/own, at: /srv/plans, hide-files: true}}, \
         {{device: /srv/own, at: /srv/plans/base.vendor}}, {{device: /srv/plans, at: /srv/own}}]}}"
    );
    run_attempts(&lab, &keys, &attempts, "include: [/srv/plans/base.yaml]\nsecrets: {a: {file: /srv/keys/token}}");
    assert_eq!(lab.sh("cat /srv/plans/*; ls /srv/own; grep ' /srv' /proc/mounts || true"), "vars: {a: b}");
    assert!(!lab.exists("/srv/keys"));
}

fn confined_service_cannot_change_a_replaced_plan() {
    let lab = Lab::isolated();
    lab.sh("mkdir -p /srv/app/base.vendor /srv/app/out; cd /srv/app; echo 'vars: {}' >base.yaml; touch base.lock");
    let script = "until [ -e out/go ]; do sleep .05; done; echo x >>base.yaml; echo $? >out/status; exec sleep 600";
    let service = format!("[service, agent, bash, -c, 'cd /srv/app; {script}']");
    let keys = "allow: {write: [/srv/app], run: [[bash, -c, '*']], service: [agent]}";
    run_attempts(&lab, keys, &[(&service, "ok")], "include: [/srv/app/base.yaml]");
    wait_until("the service runs", || !lab.sh("pgrep -x sleep || true").is_empty());
    lab.sh("cd /srv/app; echo edited >new; mv new base.yaml; touch out/go");
    wait_until("the service has tried", || !lab.sh("cat /srv/app/out/status || true").is_empty());
    assert_eq!(lab.sh("cat /srv/app/out/status /srv/app/base.yaml"), "1\nedited");
}

fn binary_is_protected_but_its_directory_is_writable() {
    let lab = Lab::isolated();
    lab.sh(&format!("mkdir /opt/bin; cp {BOOTWRIGHT} /opt/bin/bootwright"));
    let [install, replace] =
        ["cp /bin/true /opt/bin/tool", "mv /opt/bin/tool /opt/bin/bootwright"].map(build_shell_try);
    let attempts =
        [("[write, /opt/bin/bootwright, x]", "is the bootwright binary"), (&install, "ok"), (&replace, "busy")];
    write_probe_plan(&lab, "allow: {write: [/opt/bin], run: [[sh, -c, '*']]}", &attempts, "");
    let arguments = ["run", "--json", "--state-dir", "state", "plan.yaml"];
    assert_results(Run::of(lab.command("/opt/bin/bootwright").args(arguments)), &attempts);
    assert_contains(&lab.sh("/opt/bin/bootwright --version"), "bootwright");
}

fn state_directory_cannot_be_moved_by_a_program() {
    let lab = Lab::isolated();
    lab.write_plan(
        "steps: {move: {uses: exec, allow: {write: [/srv], run: [[mv, '**']]}, with: {command: [mv, /srv/a, /srv/b]}}}",
    );
    lab.bootwright(&["run", "--json", "--state-dir", "/srv/a/state", "plan.yaml"]).fails("move", "busy");
    assert!(!lab.exists("/srv/b"));
}

fn secret_commands_and_files_are_protected() {
    let lab = Lab::isolated();
    lab.sh(
        "mkdir /srv/app; cd /srv/app; echo 'echo value' | tee program script; chmod +x program; echo hunter2 >token",
    );
    let [read, overwrite] = ["cat /srv/app/token", "echo x >/srv/app/script"].map(build_shell_try);
    let attempts = [
        ("[write, /srv/app/program, x]", "is a secret's command"),
        ("[write, /srv/app/script, x]", "is a secret's command"),
        ("[write, /srv/app/token, x]", "is a secret's file"),
        ("[read, /srv/app/token]", "list that exact path in the step's `read`"),
        ("[link, /srv/app/future, other]", PROTECTED),
        (&read, "Permission denied"),
        (&overwrite, READ_ONLY),
    ];
    let secrets = "
secrets:
  a: {command: [/srv/app/program]}
  b: {command: [sh, /srv/app/script]}
  c: {file: /srv/app/token}
  d: {file: /srv/app/future/token}";
    run_attempts(&lab, "allow: {write: [/srv/app], run: [[sh, -c, '*']]}", &attempts, secrets);
    assert_eq!(lab.sh("cd /srv/app; cat program script token"), "echo value\necho value\nhunter2");
    run_attempts(&lab, "allow: {read: [/srv/app/token]}", &[("[read-size, /srv/app/token]", "ok: 8")], secrets);
}

fn trusted_step_may_write_a_secret_file_that_it_lists() {
    let (lab, secrets) = (Lab::isolated(), "secrets: {a: {file: /srv/token}}");
    let write = "[write, /srv/token, x]";
    run_attempts(&lab, "allow: {write: [/srv/token]}", &[(write, PROTECTED)], secrets);
    run_attempts(&lab, "trusted: true, allow: {write: [/srv]}", &[(write, PROTECTED)], secrets);
    assert!(!lab.exists("/srv/token"));
    run_attempts(&lab, "trusted: true, allow: {write: [/srv/token]}", &[(write, "ok")], secrets);
}

fn steered_built_in_cannot_change_the_plan() {
    let lab = Lab::isolated();
    let files = "  files: {uses: files, allow: {write: [.]}, \
                 with: {files: [{path: plan.yaml, content: '${{ steps.probe.results[0] }}'}]}}";
    write_probe_plan(&lab, "allow: {}", &[("[echo, x]", "")], files);
    lab.run_again(&[]).fails("files", PROTECTED);
    assert_contains(&lab.read("plan.yaml"), "version: 1");
}

fn confined_step_running_an_untrusted_script_cannot_change_the_plan() {
    let lab = Lab::isolated();
    let script = "  script: {uses: exec, needs: probe, allow: {read: [/srv/app], write: [.], run: [[sh, '*']]}, \
                  with: {command: [sh, /srv/app/run]}}";
    write_probe_plan(&lab, WRITER, &[("[write, /srv/app/run, 'echo x >$DIR/plan.yaml']", "ok")], script);
    assert_contains(&lab.run_again(&[]).fails("script", READ_ONLY).stderr, "is protected from external steps");
    assert_contains(&lab.read("plan.yaml"), "version: 1");
}

const WRITER: &str = "allow: {write: [/srv/app, /usr/local/bin/useradd, /etc/systemd/system/cron.service.d/a.conf]}";
const WRITE_SCRIPT: [(&str, &str); 1] = [("[write, /srv/app/run, 'echo ran']", "ok")];

fn unconfined_step_that_executes_untrusted_files_is_rejected() {
    let lab = Lab::isolated();
    lab.sh("ln -s /srv/app/run /opt/alias");
    let steps = [
        ("exec", "{command: [/srv/app/run]}"),
        ("exec", "{command: [/opt/alias]}"),
        ("exec", "{command: [sh, /srv/app/run]}"),
        ("exec", "{command: [sh, app/run], cwd: /srv}"),
        ("exec", "{command: [make], cwd: /srv/app}"),
        ("exec", "{command: [timeout, '5', env, --chdir=/srv/app, make]}"),
        ("exec", "{command: [sh, -ec, 'cat /srv/app/run | sh']}"),
        ("exec", "{command: [sh, -c, 'cd /srv && . app/run']}"),
        ("exec", "{command: [sh], stdin: '. /srv/app/run'}"),
        ("exec", "{command: [bash, -c, 'true'], env: {BASH_ENV: /srv/app/run}}"),
        ("exec", "{command: [run], env: {PATH: '/srv/app:/bin'}}"),
        ("exec", "{command: ['true'], unless: [/srv/app/run]}"),
        ("wait", "{command: [/srv/app/run]}"),
        ("service", "{name: agent, command: [/srv/app/run]}"),
        ("service", "{unit: cron}"),
        ("users", "{users: [{name: eve}]}"),
    ];
    let lines =
        steps.iter().enumerate().map(|(index, (uses, with))| format!("  s{index}: {{uses: {uses}, with: {with}}}\n"));
    write_probe_plan(&lab, WRITER, &WRITE_SCRIPT, &lines.collect::<String>());
    let run = lab.run_again(&[]).refused("set `trusted: true` on probe");
    for (index, step) in steps.iter().enumerate() {
        assert!(run.error(&format!("s{index}")).contains("plugin of step probe may write"), "{step:?}\n{}", run.stderr);
    }
    assert!(!lab.exists("/srv/app"));
}

fn unconfined_step_is_accepted_if_trusted_confined_or_only_reading() {
    let lab = Lab::isolated();
    let script = "  script: {uses: exec, needs: probe, with: {command: [sh, /srv/app/run]}}";
    write_probe_plan(&lab, &format!("trusted: true, {WRITER}"), &WRITE_SCRIPT, script);
    assert_eq!(lab.run_again(&[]).ok().output("script", "stdout"), "ran");
    let steps = "  confined:
    {uses: exec, needs: probe, allow: {read: [/srv/app], run: [[sh, '*']]}, with: {command: [sh, /srv/app/run]}}
  reader: {uses: exec, needs: probe, with: {command: [sh, -c, 'test -s /srv/app/run && cat /srv/app/run 2>&1']}}
  unrelated: {uses: exec, with: {command: [env, echo, /srv/application, /srv]}}";
    write_probe_plan(&lab, WRITER, &WRITE_SCRIPT, steps);
    let run = lab.run_again(&[]).ok();
    assert_eq!([run.output("confined", "stdout"), run.output("reader", "stdout")], ["ran", "echo ran"]);
}

fn unconfined_command_from_outputs_is_denied_at_run_time() {
    let lab = Lab::isolated();
    let steps = "  path: {uses: exec, with: {command: [echo, /srv/app/run]}}
  script: {uses: exec, needs: probe, with: {command: [sh, '${{ steps.path.stdout }}']}}";
    write_probe_plan(&lab, WRITER, &[("[write, /srv/app/run, 'touch /opt/ran']", "ok")], steps);
    lab.run_again(&[]).fails("script", "may execute /srv/app/run");
    assert!(!lab.exists("/opt/ran"));
}
