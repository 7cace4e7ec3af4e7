//! Runs under low limits on address space, open files, processes, stack and memory.

use crate::support::{BOOTWRIGHT, Lab, Need, Run};

cases! {
    []:
        parallel_steps_fit_in_39_bit_address_space,
        wide_plan_runs_under_low_limits,
        plugin_memory_grows_under_address_space_limit,
        deepest_expression_is_evaluated_on_small_stack;
    [Need::Root]:
        wide_plan_runs_under_process_limit,
        cgroup_memory_limit_reduces_concurrency;
}

fn format_steps(step_count: usize, step: &str) -> String {
    let steps: String = (0..step_count).map(|index| format!("  s{index}: {step}\n")).collect();
    format!("steps:\n{steps}")
}

fn run_under_limit(lab: &Lab, limit: &str) -> Run {
    Run::of(lab.command("prlimit").args([limit, BOOTWRIGHT, "run", "plan.yaml", "--json", "--state-dir", "state"]))
}

fn parallel_steps_fit_in_39_bit_address_space() {
    let lab = Lab::new();
    // The last step starts while all the others are waiting for it.
    let waiting = format_steps(200, "{uses: wait, timeout: 60s, with: {file: gate}}");
    lab.write_plan(&format!("{waiting}  last: {{uses: files, with: {{files: [{{path: gate, content: x}}]}}}}"));
    run_under_limit(&lab, &format!("--as={}", 512_u64 << 30)).ok();
}

fn wide_plan_runs_under_low_limits() {
    let lab = Lab::new();
    lab.write_plan(&format_steps(40, "{uses: exec, with: {command: [sleep, 0.02]}}"));
    for limit in [format!("--as={}", 256 << 20), format!("--data={}", 64 << 20), "--nofile=64".into()] {
        run_under_limit(&lab, &limit).ok();
    }
}

fn plugin_memory_grows_under_address_space_limit() {
    let lab = Lab::new();
    let content = "0123456789abcdef".repeat(400_000);
    lab.write_plan(&format!("steps: {{a: {{uses: files, with: {{files: [{{path: out, content: '{content}'}}]}}}}}}"));
    run_under_limit(&lab, &format!("--as={}", 512 << 20)).ok();
    assert!(lab.read("out") == content);
}

fn deepest_expression_is_evaluated_on_small_stack() {
    let lab = Lab::new();
    let expression = format!("{}1{}", "(".repeat(199), ")".repeat(199));
    lab.write_plan(&format!("steps: {{a: {{uses: exec, with: {{command: [echo, '${{{{ {expression} }}}}']}}}}}}"));
    assert_eq!(run_under_limit(&lab, &format!("--stack={}", 64 << 10)).ok().output("a", "stdout"), "1");
}

fn wide_plan_runs_under_process_limit() {
    // The limit does not bind root, and counts all of a user's processes.
    const UNUSED_ID: u32 = 61_234;
    let lab = Lab::new();
    lab.write_plan(&format_steps(40, "{uses: exec, with: {command: [sh, -c, 'sleep 0.02 | cat']}}"));
    lab.sh(&format!(
        "cp {BOOTWRIGHT} .; chown -R {UNUSED_ID} .
         setpriv --reuid {UNUSED_ID} --regid {UNUSED_ID} --clear-groups \
             prlimit --nproc=24 ./bootwright run plan.yaml --state-dir state"
    ));
}

fn cgroup_memory_limit_reduces_concurrency() {
    let lab = Lab::isolated();
    // Each step fails if another is running.
    let exclusive = "{uses: exec, with: {cwd: ., command: [sh, -ec, 'mkdir lock; sleep 0.05; rmdir lock']}}";
    lab.sh("mount -t tmpfs cgroup /sys/fs/cgroup; cd /sys/fs/cgroup; mkdir memory
            echo $((32 << 20)) | tee memory.max memory/memory.limit_in_bytes");
    lab.run(&format_steps(8, exclusive)).ok();
}
