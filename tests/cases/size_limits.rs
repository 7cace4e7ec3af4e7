//! The limits on plans and on what a step takes in. Each command runs under a cap on memory and CPU
//! time, which input past a limit would break if it were taken whole.

use std::io::Write;

use crate::support::{BOOTWRIGHT, Lab, Need, Reply, Run, Server, assert_contains};

cases! {
    [Need::Program("prlimit")]:
        a_file_has_a_size_limit_whatever_it_is,
        a_pipe_is_read_only_if_it_has_a_writer,
        values_are_counted_over_all_files,
        nesting_is_limited_in_yaml_and_in_expressions,
        aliases_are_limited_over_all_files,
        expressions_cannot_blow_up,
        a_small_part_of_a_large_var_costs_only_that_part,
        includes_are_read_once_and_counted,
        steps_and_errors_are_counted,
        a_plugin_has_a_size_limit,
        what_a_step_reads_and_gives_is_limited,
        a_programs_output_is_not_held_whole,
        an_archives_entries_and_names_are_counted;
}

const MIB: usize = 1 << 20;
/// It shows that a plan was run.
const MARK: &str = "  mark: {uses: files, with: {files: [{path: ran, content: x}]}}\n";

/// The cap is on data, since wasmtime reserves gigabytes of addresses. Threads' stacks count as data.
fn capped(lab: &Lab, arguments: &[&str]) -> Run {
    let mut command = lab.command("timeout");
    command.args(["120", "prlimit", &format!("--data={}", 512 * MIB), "--cpu=20", BOOTWRIGHT]);
    command.envs([("TOKIO_WORKER_THREADS", "2"), ("RAYON_NUM_THREADS", "2")]);
    Run::of(command.args(arguments).args(["--state-dir", "state"]))
}

fn run(lab: &Lab, plan: &str) -> Run {
    lab.write_plan(plan);
    capped(lab, &["run", "--json", "plan.yaml"])
}

/// `plan` ends in its steps, if it has any.
fn marked(plan: &str) -> String {
    format!("{plan}{}{MARK}", if plan.contains("steps:") { "" } else { "\nsteps:\n" })
}

#[track_caller]
fn refuses(lab: &Lab, plan: &str, reason: &str) -> Run {
    let run = run(lab, &marked(plan)).refused(reason);
    assert!(!lab.exists("ran") && !lab.exists("state"));
    run
}

#[track_caller]
fn accepts(lab: &Lab, plan: &str) {
    run(lab, &marked(plan)).ok();
    lab.sh("rm -r ran state");
}

fn lines(numbers: std::ops::Range<usize>, line: impl Fn(usize) -> String) -> String {
    numbers.map(|number| line(number) + "\n").collect()
}

fn padded(text: &str, size: usize) -> String {
    format!("{text}\n#{}", "x".repeat(size - text.len() - 2))
}

fn a_file_has_a_size_limit_whatever_it_is() {
    let lab = Lab::new();
    lab.write("over.yaml", padded("version: 1", 16 * MIB + 1));
    for path in ["over.yaml", "/dev/zero"] {
        let reason = format!("cannot read {path}: it is larger than 16 MiB, the limit");
        capped(&lab, &["run", path]).refused(&reason);
        refuses(&lab, &format!("include: {path}"), &reason);
        assert_contains(&capped(&lab, &["test", path]).exits(2).stdout, &reason);
    }
    lab.sh("ln -s /dev/zero plan.lock");
    lab.write_plan("");
    capped(&lab, &["lock", "plan.yaml"]).refused("plan.lock: it is larger than 16 MiB");
    lab.write("0.yaml", padded("", 16 * MIB));
    lab.sh("for name in 1 2 3; do ln 0.yaml $name.yaml; done");
    // The refusal of the fourth alone shows that three of 16 MiB were taken.
    let run = refuses(
        &lab,
        "include: [0.yaml, 1.yaml, 2.yaml, 3.yaml]",
        "3.yaml: the plan's files together are larger than 64 MiB",
    );
    assert_contains(&run.stderr, "has 1 error");
}

fn a_pipe_is_read_only_if_it_has_a_writer() {
    let lab = Lab::new();
    lab.sh("mkfifo pipe");
    capped(&lab, &["run", "pipe"]).refused("cannot read pipe: it is a pipe, and nothing was written to it");
    refuses(&lab, "steps:\n  a: {uses: ./pipe}\n", "pipe: it is not a regular file");
    assert_contains(
        &Run::of(lab.command("timeout").args(["20", BOOTWRIGHT, "plugin", "inspect", "./pipe"])).stderr,
        "not a regular file",
    );
    lab.write("endless.test.yaml", "version: 1\nplan: {steps: {}}\nfiles: {/zeros: {from: /dev/zero}}");
    assert_contains(
        &capped(&lab, &["test", "endless.test.yaml"]).stdout,
        "cannot read /dev/zero: it is not a regular file",
    );
    let piped = format!(
        "(echo 'version: 1'; sleep 0.1; echo 'steps: {{a: {{uses: files}}}}') | '{BOOTWRIGHT}' check /dev/stdin"
    );
    assert_contains(&lab.sh(&piped), "ok: 1 step(s)");
}

fn values_are_counted_over_all_files() {
    let lab = Lab::new();
    let step = |name, count| format!("steps:\n  {name}:\n    uses: files\n    after: [{}]\n", "~,".repeat(count));
    lab.write("first.yaml", step("a", 999_900));
    lab.write("second.yaml", step("b", 1000));
    let run = refuses(&lab, "include: [first.yaml, second.yaml]", "more than 1000000 keys and values, the limit");
    assert_contains(&run.stderr, "error: second.yaml:4:");
    lab.write("flow.yaml", format!("{{vars: {{a: [{}]}}}}", "1,".repeat(5_000_000)));
    refuses(&lab, "include: flow.yaml", "more than 1000000 commas and opening brackets, the limit");
}

fn nesting_is_limited_in_yaml_and_in_expressions() {
    let lab = Lab::new();
    let nested = |levels, inner| format!("{}{inner}{}", "[".repeat(levels), "]".repeat(levels));
    let brackets = |levels| format!("vars:\n  a: ${{{{ {}1{} }}}}", "(".repeat(levels), ")".repeat(levels));
    accepts(&lab, &format!("vars: {{a: {}}}", nested(62, "x")));
    for deep in [nested(63, "x"), nested(100_000, "x"), "- ".repeat(100_000), "{a: ".repeat(100_000)] {
        refuses(&lab, &format!("vars:\n  a:\n    {deep}"), "nested deeper than 64 levels, the limit");
    }
    refuses(&lab, &format!("vars: {{a: &a {}, b: {}}}", nested(40, "x"), nested(40, "*a")), "deeper than 64 levels");
    let wrapped = lines(1..1000, |n| format!("  v{n}: ['${{{{ vars.v{} }}}}']", n - 1));
    refuses(&lab, &format!("vars:\n  v0: x\n{wrapped}"), "limit of 32 MiB and 64 levels");
    accepts(&lab, &brackets(199));
    refuses(&lab, &brackets(200), "the limit is 200 terms");
    for endless in ["!", "true ? ", "1 ?? ", "vars.b["] {
        refuses(&lab, &format!("vars:\n  a: ${{{{ {} }}}}", endless.repeat(10_000)), "the limit is 200 terms");
    }
}

fn aliases_are_limited_over_all_files() {
    let lab = Lab::new();
    let laughs = lines(1..40, |n| format!("  v{n}: &v{n} [*v{0}, *v{0}]", n - 1));
    refuses(&lab, &format!("vars:\n  v0: &v0 lol\n{laughs}"), "aliases expand past 32 MiB, the limit");
    let copies = |name| format!("vars: {{{name}: [&a {}{}]}}", "x".repeat(MIB / 16), ", *a".repeat(500));
    accepts(&lab, &copies(0));
    (0..20).for_each(|n| lab.write(&format!("{n}.yaml"), copies(n)));
    let run =
        refuses(&lab, &format!("include:\n{}", lines(0..20, |n| format!("- {n}.yaml"))), "aliases expand past 32 MiB");
    assert_contains(&run.stderr, "has 1 error");
}

fn expressions_cannot_blow_up() {
    let lab = Lab::new();
    let twice = |n: usize| format!("${{{{ vars.v{0} }}}}${{{{ vars.v{0} }}}}", n - 1);
    // The last is 2^count bytes long.
    let doubling =
        |count: usize| format!("vars:\n  v1: ab\n{}", lines(2..count + 1, |n| format!("  v{n}: {}", twice(n))));
    accepts(&lab, &doubling(23));
    refuses(&lab, &doubling(60), "the vars expand past 32 MiB, the limit");
    let steps =
        |count, step: &str| format!("{}steps:\n{}", doubling(23), lines(0..count, |n| format!("  s{n}: {step}")));
    accepts(&lab, &steps(29, "{uses: files, if: vars.v23 == 'x'}"));
    for step in [
        "{uses: exec, with: {command: [x], stdin: '${{ vars.v23 }}'}}",
        "{uses: files, allow: {run: [[x, '${{ vars.v23 }}']]}}",
    ] {
        refuses(&lab, &steps(2000, step), "expressions copy more than 256 MiB out of its vars, the limit");
    }
    let huge = format!("{{uses: exec, with: {{command: [x], stdin: '{}'}}}}", "${{ vars.v23 }}".repeat(5));
    refuses(&lab, &steps(1, &huge), "expressions expand past the limit of 32 MiB");
    let chain = lines(0..10_000, |n| format!("  v{n}: ${{{{ vars.v{} }}}}", n + 1));
    accepts(&lab, &format!("vars:\n{chain}  v10000: end"));
}

fn a_small_part_of_a_large_var_costs_only_that_part() {
    let lab = Lab::new();
    let content = "${{ vars.site.name }}".repeat(1000);
    let step = format!("{{uses: files, with: {{files: [{{path: out, content: '{content}'}}]}}}}");
    accepts(&lab, &format!("vars: {{site: {{name: a, bundle: {}}}}}\nsteps:\n  a: {step}\n", "x".repeat(MIB / 2)));
    assert_eq!(lab.read("out"), "a".repeat(1000));
}

fn includes_are_read_once_and_counted() {
    let lab = Lab::new();
    // Each includes the next two and the first: a chain, diamonds and circles at once.
    let chain = |files: usize| {
        for n in 1..files {
            let names = [n + 1, n + 2, 1].map(|other| format!("{}.yaml", other.min(files - 1)));
            lab.write(&format!("{n}.yaml"), format!("include: [{}]\nvars: {{v: {n}}}", names.join(", ")));
        }
    };
    chain(256);
    accepts(&lab, "include: 1.yaml");
    chain(257);
    refuses(&lab, "include: 1.yaml", "cannot read 256.yaml: the plan has more than 256 files, the limit");
}

fn steps_and_errors_are_counted() {
    let lab = Lab::new();
    let steps =
        |count, keys: &str| format!("steps:\n{}", lines(1..count, |n| format!("  step{n}: {{uses: files, {keys}}}")));
    lab.write_plan(&marked(&steps(10_000, "if: false")));
    assert_contains(&capped(&lab, &["check", "plan.yaml"]).ok().stdout, "ok: 10000 step(s)");
    refuses(&lab, &steps(10_001, ""), "the plan has 10001 steps, and the limit is 10000");
    let run = refuses(&lab, &steps(3000, "needs: stpe2345"), "checking stopped at 100 errors");
    assert_contains(&run.stderr, "there is no step `stpe2345`. Did you mean `step2345`?");
}

fn a_plugin_has_a_size_limit() {
    let lab = Lab::new();
    lab.sh("truncate -s 20G huge.wasm; truncate -s 128M large.wasm");
    refuses(&lab, "steps:\n  a: {uses: huge.wasm}\n", "huge.wasm is larger than 128 MiB, the limit");
    refuses(&lab, "steps:\n  a: {uses: large.wasm}\n", "large.wasm is no plugin: it is not WebAssembly");
    refuses(&lab, "steps:\n  a: {uses: /dev/zero}\n", "cannot read /dev/zero: it is not a regular file");
}

fn what_a_step_reads_and_gives_is_limited() {
    let lab = Lab::new();
    lab.add_probe();
    lab.sh("truncate -s 64M full; truncate -s 67108865 over; truncate -s 20G huge; mkfifo pipe");
    let server = Server::raw(&lab, |request, stream| {
        stream.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n")?;
        (0..request.path[1..].parse().unwrap()).try_for_each(|_: usize| stream.write_all(&vec![0; MIB]))
    });
    let attempt = |tries: &str| {
        let allow = format!("{{read: [., /dev/zero], http: ['{}']}}", server.url("/"));
        run(&lab, &format!("steps: {{a: {{uses: probe.wasm, allow: {allow}, with: {{tries: [{tries}]}}}}}}"))
    };
    for (words, expected) in [
        ("read-size, $DIR/full".into(), "ok: 67108864"),
        ("read-size, $DIR/over".into(), "larger than 64 MiB, the limit"),
        ("read-size, $DIR/huge".into(), "larger than 64 MiB, the limit"),
        ("read-size, $DIR/pipe".into(), "not a regular file"),
        ("read-size, /dev/zero".into(), "not a regular file"),
        (format!("reply-size, '{}'", server.url("/64")), "ok: 67108864"),
        (format!("reply-size, '{}'", server.url("/20000")), "the reply is past the limit of 64 MiB"),
    ] {
        assert_contains(attempt(&format!("[{words}]")).ok().output("a", "results")[0].as_str().unwrap(), expected);
    }
    let room = MIB - r#"{"results":["ok: "]}"#.len();
    assert_eq!(attempt(&format!("[give, {room}]")).ok().output("a", "results")[0].as_str().unwrap().len(), room + 4);
    let over = attempt(&format!("[give, {}]", room + 1)).fails("a", "its outputs are past the limit of 1 MiB");
    assert!(over.output("a", "results").is_null());
    // Each step gives twice what it is given.
    let step = |n: usize| {
        let given = format!("${{{{ steps.s{}.results[0] }}}}", n - 1).repeat(2);
        format!("  s{n}: {{uses: probe.wasm, with: {{tries: [[echo, '{given}']]}}}}")
    };
    let plan = format!("steps:\n  s0: {{uses: probe.wasm, with: {{tries: [[give, 200000]]}}}}\n{}", lines(1..40, step));
    assert_eq!(run(&lab, &plan).fails("s3", "past the limit of 1 MiB").status("s39"), "blocked");
}

fn a_programs_output_is_not_held_whole() {
    let lab = Lab::new();
    let run = run(
        &lab,
        "
secrets: {huge: {command: [head, -c, 1025K, /dev/zero]}}
steps:
  full: {uses: exec, with: {command: [sh, -c, 'yes abc | head -c 128K']}}
  flood: {uses: exec, with: {command: [sh, -c, 'head -c 600M /dev/zero; echo the end >&2; exit 3']}}
  secret: {uses: files, with: {files: [{path: ran, content: '${{ secrets.huge }}'}]}}",
    );
    let run = run.fails("flood", "the end").fails("secret", "head printed more than 1 MiB");
    assert_eq!(run.output("full", "stdout").as_str().unwrap().len(), (128 << 10) - 1);
    assert!(!lab.exists("ran"));
}

fn an_archives_entries_and_names_are_counted() {
    let lab = Lab::new();
    // The directories above an entry count too, so a small archive can pass either limit.
    for (entries, depth) in [(12_500, 40), (20, 2000)] {
        let mut archive = tar::Builder::new(Vec::new());
        for number in 0..entries {
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(tar::EntryType::Directory);
            header.set_size(0);
            header.set_mode(0o755);
            archive.append_data(&mut header, format!("{number}{}", "/a".repeat(depth)), &[][..]).unwrap();
        }
        let bytes = archive.into_inner().unwrap();
        let server = Server::start(&lab, move |_| Reply::new(200, bytes.clone()));
        let with = format!("{{urls: ['{}'], hash: none, to: out, extract: true}}", server.url("/a.tar"));
        run(&lab, &format!("steps: {{get: {{uses: download, with: {with}}}}}"))
            .fails("get", "more than 500000 entries or 64 MiB of names");
        assert_eq!(lab.sh("ls -A"), "plan.yaml\nstate");
    }
}
