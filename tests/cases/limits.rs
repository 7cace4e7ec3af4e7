//! A plugin that misbehaves fails its own step, and no other.

use crate::support::plugins::padded;
use crate::support::{Lab, Run, assert_contains};

cases! {
    []:
        a_plugin_that_traps_or_eats_memory_fails_alone,
        a_plugin_that_spins_is_stopped_without_a_timeout,
        spinning_plugins_do_not_hold_up_deadlines,
        a_large_plugin_has_the_same_limits,
        a_flood_of_logs_is_cut_off,
        what_is_no_plugin_is_refused,
        an_outside_plugin_is_compiled_once;
}

/// Runs each vice as a step of its name, beside one that must succeed.
fn misbehave(vices: &[&str], extra: &str) -> Run {
    let lab = Lab::new();
    lab.add_probe();
    let step =
        |(number, vice)| format!("  {vice}{number}: {{uses: probe.wasm, {extra} with: {{tries: [[{vice}]]}}}}\n");
    let steps: String = vices.iter().enumerate().map(step).collect();
    let run = lab.run(&format!("steps:\n{steps}  good: {{uses: files, with: {{files: [{{path: out, content: x}}]}}}}"));
    assert_eq!((&*run.status("good"), &*lab.read("out")), ("changed", "x"));
    run
}

fn a_plugin_that_traps_or_eats_memory_fails_alone() {
    let run = misbehave(&["panic", "eat", "recurse", "bloat"], "")
        .fails("panic0", "the plugin crashed")
        .fails("eat1", "more than 256 MiB of memory")
        .fails("recurse2", "call stack exhausted")
        .fails("bloat3", "outputs are past the limit of 1 MiB");
    assert_contains(&run.stderr, "as asked: panic");
}

fn a_plugin_that_spins_is_stopped_without_a_timeout() {
    misbehave(&["spin"], "").fails("spin0", "it computed for 5 s without a pause");
}

fn spinning_plugins_do_not_hold_up_deadlines() {
    let run = misbehave(&["spin"; 16], "timeout: 300ms,");
    (0..16).for_each(|number| assert_contains(&run.error(&format!("spin{number}")), "timed out after 300ms"));
}

/// Past 2 MiB it goes to the other compiler.
fn a_large_plugin_has_the_same_limits() {
    let lab = Lab::new();
    lab.write("large.wasm", padded(&std::fs::read(crate::support::probe()).unwrap(), 3 << 20));
    let step = |vice| format!("  {vice}: {{uses: large.wasm, timeout: 3s, with: {{tries: [[{vice}]]}}}}\n");
    lab.run(&format!("steps:\n{}", ["spin", "eat", "recurse"].map(step).concat()))
        .fails("spin", "timed out after 3s")
        .fails("eat", "more than 256 MiB of memory")
        .fails("recurse", "call stack exhausted");
}

fn a_flood_of_logs_is_cut_off() {
    let run = misbehave(&["flood"], "").ok();
    assert!(run.stderr.len() < 2 << 20);
    assert_contains(&run.stderr, "the step has logged 1 MiB");
}

fn what_is_no_plugin_is_refused() {
    let lab = Lab::new();
    let refusal = |bytes: &[u8], reason| {
        lab.write("bad.wasm", bytes);
        lab.run("steps: {bad: {uses: ./bad.wasm}}").refused(reason);
    };
    refusal(b"<html>", "bad.wasm is no plugin: it is not WebAssembly");
    refusal(b"\0asm\x0d\0\x01\0", "it does not fit bootwright's interface");
    refusal(&std::fs::read(crate::support::probe()).unwrap()[..5000], "bad.wasm is no plugin");
    lab.run("steps: {bad: {uses: absent.wasm}}").refused("absent.wasm: No such file");
    assert!(!lab.exists("state"));
}

fn an_outside_plugin_is_compiled_once() {
    let lab = Lab::new();
    let stamp = || lab.sh("find state/v1/cache -type f ! -name '*.crc32' -printf '%i %s'");
    lab.tries("{}", &[]);
    let first = stamp();
    lab.run_again(&[]).ok();
    assert_eq!(stamp(), first);
    lab.sh("truncate -s 100 state/v1/cache/*");
    lab.run_again(&[]).ok();
    assert_eq!(stamp().split(' ').nth(1), first.split(' ').nth(1));
}
