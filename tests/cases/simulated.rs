//! `bootwright test`.

use crate::support::{BOOTWRIGHT, Lab, NOBODY, Need, Run, assert_contains, repository};

cases! {
    []:
        every_built_in_and_example_has_cases_that_pass,
        a_failure_shows_expected_beside_actual,
        an_unscripted_call_fails_the_case,
        a_step_that_changes_something_again_fails_the_case,
        what_a_service_leaves_is_its_users_and_passes_through_links,
        null_counts_as_a_var_and_as_an_expected_output,
        an_expected_file_is_never_left_unchecked,
        two_disks_with_one_label_are_refused_as_on_a_real_machine,
        a_wrong_case_is_located,
        faults_and_waiting_take_virtual_time;
    [Need::Root]:
        it_needs_no_privileges_or_namespaces;
}

fn test(lab: &Lab, case: &str) -> Run {
    lab.write("one.test.yaml", format!("version: 1\n{}", case.trim_start()));
    lab.test(&["--junit", "report.xml"])
}

fn every_built_in_and_example_has_cases_that_pass() {
    let lab = Lab::new();
    let built_ins = lab.bootwright(&["plugin", "list"]).ok().stdout;
    let directories: Vec<_> =
        built_ins.lines().map(|line| repository().join("plugins").join(line.split(' ').next().unwrap())).collect();
    // Examples with a plugin of their own are built and tested with that.
    let examples = std::fs::read_dir(repository().join("examples")).unwrap().map(|entry| entry.unwrap().path());
    let examples =
        examples.filter(|example| !example.join("Cargo.toml").exists() && !example.join("pyproject.toml").exists());
    for directory in directories.into_iter().chain(examples) {
        lab.test(&[directory.to_str().unwrap()]).ok();
    }
}

fn a_failure_shows_expected_beside_actual() {
    let lab = Lab::new();
    let case = "
plan:
  steps:
    write: {uses: files, with: {files: [{path: /etc/motd, content: <hello>}]}}
    say: {uses: exec, with: {command: [say, hi]}}
programs: [{command: [say, '*'], reply: {stdout: hi}}]
expect:
  status: failed
  steps: {write: {status: unchanged}, say: {outputs: {stdout: ho}, error: oops}, gone: {}}
  files: {/etc/motd: {content: bye, mode: 0600, owner: nobody, link: x}, /etc/issue: x, /etc/passwd: {absent: true}}
  mounts: {/data: /dev/a}
  services: {agent: []}
  commands: []
  requests: [GET http://a.example/]
  log: [farewell]
  takes-at-least: 1s";
    let run = test(&lab, case).exits(1);
    for (subject, expected, actual) in [
        ("the run", "failed", "ok: 2 changed"),
        ("step write", "unchanged", "changed"),
        ("step say: output stdout", "\"ho\"", "\"hi\""),
        ("step say: error", "text with \"oops\" in it", "nothing"),
        ("step gone", "a step that was run", "no such step"),
        ("/etc/motd", "\"bye\"", "\"<hello>\""),
        ("/etc/motd: mode", "0600", "0644"),
        ("/etc/motd: owner", "nobody", "0:0"),
        ("/etc/motd: link", "x", "no link"),
        ("/etc/issue", "present", "absent"),
        ("/etc/passwd", "absent", "present"),
        ("the mount at /data", "/dev/a", "nothing"),
        ("service agent", "started with ", "not started"),
        ("commands", "nothing", "say hi"),
        ("requests", "GET http://a.example/", "nothing"),
        ("the log", "text with \"farewell\" in it", ""),
        ("the run's time", "at least 1.0 s", "0 ms"),
    ] {
        assert_contains(&run.stdout, &format!("    {subject}\n      expected: {expected}\n      actual:   {actual}"));
    }
    assert!(run.stdout.ends_with("0 passed, 1 failed\n"));
    ["tests=\"1\" failures=\"1\"", "<failure message=\"the run\">", "&lt;hello&gt;"]
        .iter()
        .for_each(|part| assert_contains(&lab.read("report.xml"), part));
}

fn an_unscripted_call_fails_the_case() {
    let case = "
plan:
  steps:
    fetch: {uses: wait, optional: true, with: {http: 'http://127.0.0.1:1/x'}}
    run: {uses: exec, optional: true, with: {command: [tool, now]}}
installed: [tool]";
    let run = test(&Lab::new(), case).exits(1);
    ["actual:   GET http://127.0.0.1:1/x", "actual:   tool now"]
        .iter()
        .for_each(|part| assert_contains(&run.stdout, part));
}

fn a_step_that_changes_something_again_fails_the_case() {
    let lab = Lab::new();
    let case = |with: &str| {
        format!(
            "plan: {{steps: {{enrol: {{uses: exec, with: {{command: [enrol], {with}}}}}}}}}\nprograms: [{{command: [enrol], reply: {{writes: {{/etc/id: x}}}}}}]\n"
        )
    };
    assert_contains(&test(&lab, &case("")).exits(1).stdout, "step enrol on a second run");
    test(&lab, &(case("") + "may-repeat: [enrol]")).ok();
    test(&lab, &case("creates: /etc/id")).ok();
}

fn what_a_service_leaves_is_its_users_and_passes_through_links() {
    let lab = Lab::new();
    let case = "
plan: {steps: {agent: {uses: service, with: {name: agent, command: [agent], user: nobody}}}}
installed: [agent]
files: {/var/agent: {link: ../mnt}}
services: {agent: {writes: {/var/agent/new/id: x}}}
expect:
  files: {/mnt: {owner: root}, /mnt/new: {owner: nobody}, /mnt/new/id: {owner: nobody, content: x}}";
    test(&lab, case).ok();
    let none_started = test(&lab, &format!("{case}\n  services: {{}}")).exits(1);
    assert_contains(&none_started.stdout, "services\n      expected: nothing\n      actual:   agent");
}

fn null_counts_as_a_var_and_as_an_expected_output() {
    let lab = Lab::new();
    let case = "
plan:
  vars: {name: default}
  steps: {node: {uses: system, with: {hostname: '${{ vars.name }}'}}}
vars: {name: null}
expect: {steps: {node: {outputs: {hostname: null}}}}";
    assert_contains(&test(&lab, case).exits(1).stdout, "expected: null\n      actual:   \"node1\"");
}

fn an_expected_file_is_never_left_unchecked() {
    let lab = Lab::new();
    let expecting = |file| test(&lab, &format!("plan: {{steps: {{}}}}\nexpect: {{files: {{/nope: {file}}}}}"));
    assert_contains(&expecting("null").exits(2).stdout, "nothing is expected of this file");
    assert_contains(&expecting("{}").exits(1).stdout, "/nope");
    expecting("{absent: true}").ok();
}

fn two_disks_with_one_label_are_refused_as_on_a_real_machine() {
    let case = "
plan: {steps: {data: {uses: disk, with: {device: /dev/disk/by-label/data, mount: /data}}}}
disks: {/dev/a: {holds: ext4, label: data}, /dev/b: {holds: ext4, label: data}}
expect: {status: failed, steps: {data: {error: '/dev/a, /dev/b all hold the filesystem data'}}}";
    test(&Lab::new(), case).ok();
}

fn a_wrong_case_is_located() {
    let lab = Lab::new();
    assert_contains(&lab.test(&[]).exits(2).stderr, "there is no case here");
    let run = test(&lab, "plan: {}\nfils: {}\nexpect: {files: {/a: {mode: 644}}}").exits(2);
    assert_contains(&run.stdout, "one.test.yaml:3:1: case: unknown key `fils`. Did you mean `files`?");
    assert_contains(&run.stdout, "one.test.yaml:4:29: case.expect.files./a.mode: the mode 644 is ambiguous");
    assert_contains(
        &test(&lab, "plan: {steps: {a: {uses: flies}}}").exits(1).stdout,
        "one.test.yaml:2:26: step a: there is no plugin",
    );
    test(&lab, "plan: {steps: {a: {uses: flies}}}\nexpect: {status: refused, errors: [Did you mean `files`]}").ok();
}

const FAULTS: &str = "
plan:
  steps:
    disk: {uses: disk, with: {device: /dev/disk/by-id/data, mount: /data}}
    fetch: {uses: download, needs: disk, timeout: 1h, with: {urls: ['https://dl.example/agent'], hash: none, to: /data/agent}}
    large: {uses: files, optional: true, with: {files: [{path: /small/file, from: beside}]}}
    agent: {uses: service, optional: true, with: {name: agent, command: [agent], ready: {file: /never}}}
disks: {/dev/disk/by-id/data: {attaches-after: 45s}}
free-space: {/small: 4}
installed: [agent]
services: {agent: {exits-after: 3s, log: bad flag}}
http:
  - request: GET https://dl.example/agent
    first: [{status: 503, until: 10m}, {fault: refuse}, {fault: silence}, {fault: stall, body: binary}, {fault: cut, body: binary}]
    reply: {body: binary}
expect:
  steps: {large: {error: No space left on device}, agent: {error: bad flag}}
  files: {/data/agent: binary, /small/file: {absent: true}}
  mounts: {/data: /dev/disk/by-id/data}
  takes-at-least: 10m
  takes-at-most: 20m";

fn faults_and_waiting_take_virtual_time() {
    let lab = Lab::new();
    lab.write("beside", "too large");
    assert_contains(&test(&lab, FAULTS).ok().stdout, " s simulated)");
    assert_eq!(lab.sh("ls | xargs"), "beside one.test.yaml report.xml");
}

fn it_needs_no_privileges_or_namespaces() {
    let lab = Lab::new();
    lab.write("beside", "too large");
    lab.write("one.test.yaml", format!("version: 1{FAULTS}"));
    lab.sh(&format!("cp {BOOTWRIGHT} ."));
    // A process in a chroot may make no user namespace, and this one has no capability to make another kind.
    let as_nobody = format!("mkdir root; mount --rbind / root; exec chroot --userspec={NOBODY}:{NOBODY} root sh -c");
    let script = "! unshare --user true && $DIR/bootwright test $DIR/one.test.yaml";
    assert_contains(&lab.sh(&format!("unshare --mount sh -c \"{as_nobody} '{script}'\"")), "1 passed, 0 failed");
}
