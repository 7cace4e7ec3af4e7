//! Which runs count as the same plan.

use super::{define_service, list_sleep_arguments};
use crate::support::{BOOTWRIGHT, Lab, Need, Run, assert_contains};

cases! {
    []:
        plans_with_the_same_step_name_keep_separate_records,
        moved_or_edited_plan_repeats_no_once_step,
        deleted_plan_is_not_confused_with_a_different_one,
        copied_plan_is_the_same_unless_it_uses_relative_paths,
        plan_behind_a_repointed_link_stays_the_same,
        piped_plans_are_identified_by_their_steps,
        name_overrides_the_path,
        invalid_name_is_refused,
        edited_once_step_stays_done_and_reports_the_difference;
    [Need::Root]:
        plans_generate_separate_fragments,
        service_of_another_plan_is_not_replaced,
        installed_copy_repeats_no_once_step;
}

/// Writes a plan whose `once` step appends `word` to the file `runs`. `rest` holds further steps, then top-level keys.
fn write_plan(lab: &Lab, path: &str, word: &str, rest: &str) {
    let step = format!("install: {{uses: exec, when: once, with: {{command: [sh, -c, 'echo {word} >>$DIR/runs']}}}}");
    lab.write(path, lab.fill(&format!("version: 1\nsteps:\n  {step}\n{rest}")));
}

fn run_plan(lab: &Lab, path: &str) -> Run {
    Run::of(&mut lab.run_command(path))
}

fn list_runs(lab: &Lab) -> String {
    lab.sh("xargs <runs")
}

fn plans_with_the_same_step_name_keep_separate_records() {
    let lab = Lab::new();
    for word in ["a", "b", "a", "b"] {
        write_plan(&lab, &format!("{word}.yaml"), word, "");
        run_plan(&lab, &format!("{word}.yaml")).ok();
    }
    assert_eq!(list_runs(&lab), "a b");
}

fn moved_or_edited_plan_repeats_no_once_step() {
    let lab = Lab::new();
    write_plan(&lab, "one/plan.yaml", "a", "");
    run_plan(&lab, "one/plan.yaml").ok();
    write_plan(&lab, "one/plan.yaml", "a", "  second: {uses: files}");
    run_plan(&lab, "./one/../one/plan.yaml").ok();
    lab.sh("mv one two");
    run_plan(&lab, "two/plan.yaml").ok();
    lab.sh("rm -r two");
    write_plan(&lab, "three.yaml", "a", "  second: {uses: files, with: {files: []}}\n  third: {uses: files}");
    run_plan(&lab, "three.yaml").ok();
    assert_eq!(list_runs(&lab), "a");
    write_plan(&lab, "one/plan.yaml", "b", "");
    run_plan(&lab, "one/plan.yaml").ok();
    assert_eq!(list_runs(&lab), "a b");
}

fn deleted_plan_is_not_confused_with_a_different_one() {
    let lab = Lab::new();
    for word in ["a", "b"] {
        write_plan(&lab, word, word, "");
        run_plan(&lab, word).ok();
        lab.sh(&format!("rm {word}"));
    }
    assert_eq!(list_runs(&lab), "a b");
}

fn copied_plan_is_the_same_unless_it_uses_relative_paths() {
    let lab = Lab::new();
    for directory in ["one", "two"] {
        write_plan(&lab, &format!("{directory}/absolute.yaml"), "absolute", "");
        let relative =
            "version: 1\nsteps: {make: {uses: files, when: once, with: {files: [{path: made, content: x}]}}}";
        lab.write(&format!("{directory}/relative.yaml"), relative);
        run_plan(&lab, &format!("{directory}/absolute.yaml")).ok();
        run_plan(&lab, &format!("{directory}/relative.yaml")).ok();
    }
    assert_eq!(list_runs(&lab), "absolute");
    assert!(lab.exists("one/made") && lab.exists("two/made"));
}

fn plan_behind_a_repointed_link_stays_the_same() {
    let lab = Lab::new();
    for version in ["v1", "v2"] {
        write_plan(&lab, &format!("{version}/plan.yaml"), version, "");
        lab.sh(&format!("ln -sfn {version} current"));
        run_plan(&lab, "current/plan.yaml").ok();
    }
    assert_eq!(list_runs(&lab), "v1");
}

fn piped_plans_are_identified_by_their_steps() {
    let lab = Lab::new();
    for word in ["a", "b", "a", "b"] {
        write_plan(&lab, "source", word, "");
        lab.sh(&format!("cat source | '{BOOTWRIGHT}' run --state-dir state /dev/stdin"));
    }
    assert_eq!(list_runs(&lab), "a b");
}

fn name_overrides_the_path() {
    let lab = Lab::new();
    for (path, word, name) in [
        ("plan.yaml", "first", ""),
        ("plan.yaml", "named-later", "name: one"),
        ("elsewhere.yaml", "moved-and-edited", "name: one"),
        ("elsewhere.yaml", "second", "name: two"),
        ("plan.yaml", "by-var", "vars: {site: two}\nname: ${{ vars.site }}"),
    ] {
        write_plan(&lab, path, word, name);
        run_plan(&lab, path).ok();
    }
    assert_eq!(list_runs(&lab), "first second");
}

fn invalid_name_is_refused() {
    let lab = Lab::new();
    write_plan(&lab, "plan.yaml", "a", "name: [one]");
    run_plan(&lab, "plan.yaml").refused("name: expected one line of up to 128 bytes, found a list");
    assert!(!lab.exists("runs") && !lab.exists("state"));
}

fn edited_once_step_stays_done_and_reports_the_difference() {
    let lab = Lab::new();
    write_plan(&lab, "plan.yaml", "${{ vars.word }}", "vars: {word: a}");
    lab.run_again(&[]).ok();
    assert!(lab.run_again(&[]).unchanged().json()["steps"]["install"]["note"].is_null());
    let note = lab.run_again(&["--var", "word=b"]).unchanged().json()["steps"]["install"]["note"].take();
    let (report, record) = note.as_str().unwrap().split_once(". To rerun it, remove ").unwrap();
    assert_contains(report, "its configuration differs");
    assert_contains(&lab.bootwright(&["status", "--state-dir", "state"]).ok().stdout, record);
    assert_eq!(list_runs(&lab), "a");
    std::fs::remove_file(record).unwrap();
    lab.run_again(&["--var", "word=b"]).ok();
    assert_eq!(list_runs(&lab), "a b");
}

fn plans_generate_separate_fragments() {
    let lab = Lab::isolated();
    for (path, key) in [("a.yaml", "ip_forward"), ("b.yaml", "tcp_syncookies"), ("a.yaml", "ip_forward")] {
        lab.write(
            path,
            format!("version: 1\nsteps: {{tune: {{uses: system, with: {{sysctl: {{net.ipv4.{key}: 1}}}}}}}}"),
        );
        run_plan(&lab, path).ok();
    }
    let list_keys = || lab.sh("cat /etc/sysctl.d/*bootwright* | grep -o '^net[^ ]*' | sort | xargs");
    assert_eq!(list_keys(), "net.ipv4.ip_forward net.ipv4.tcp_syncookies");
    lab.write("a.yaml", "version: 1\nsteps: {}");
    run_plan(&lab, "a.yaml").ok();
    assert_eq!(list_keys(), "net.ipv4.tcp_syncookies");
}

fn service_of_another_plan_is_not_replaced() {
    let lab = Lab::isolated();
    for (path, number) in [("a.yaml", 1001), ("b.yaml", 1002)] {
        lab.write(path, format!("version: 1\nsteps: {{{}: {}}}", &path[..1], define_service("web", number)));
    }
    run_plan(&lab, "a.yaml").ok();
    run_plan(&lab, "b.yaml").fails("b", &lab.fill("the service web belongs to step a of the plan $DIR/a.yaml"));
    assert_eq!(list_sleep_arguments(&lab), "1001");
    lab.sh("rm a.yaml");
    run_plan(&lab, "b.yaml").ok();
    assert_eq!(list_sleep_arguments(&lab), "1002");
}

fn installed_copy_repeats_no_once_step() {
    let lab = Lab::isolated();
    write_plan(&lab, "plan.yaml", "a", "  copy: {uses: files, with: {files: [{path: /srv/copy, from: input}]}}");
    lab.write("input", "x");
    lab.bootwright(&["run", "plan.yaml"]).ok();
    lab.bootwright(&["install", "--plan", "plan.yaml"]).ok();
    lab.bootwright(&["boot", "--cloud", "cloud-nocloud"]).ok();
    assert_eq!(list_runs(&lab), "a");
    lab.sh("sed 's/echo a/echo b/' plan.yaml >/etc/bootwright/other.yaml; cp input /etc/bootwright");
    lab.bootwright(&["run", "/etc/bootwright/other.yaml"]).ok();
    assert_eq!(list_runs(&lab), "a b");
}
