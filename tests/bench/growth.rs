//! Each command and step at a usual size and at ten times that. A ratio above ten is a fault.

use crate::measure::{Bench, Sample};
use crate::support::{BOOTWRIGHT, Lab};

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|number| line(number) + "\n").collect()
}

fn step(number: usize, more: &str) -> String {
    format!("  s{number}: {{uses: files, {more} with: {{files: [{{path: out/{number}, content: x}}]}}}}")
}

fn side_by_side(count: usize) -> String {
    format!("steps:\n{}", lines(count, |number| step(number, "")))
}

fn chain(count: usize) -> String {
    format!(
        "steps:\n{}",
        lines(count, |number| step(
            number,
            &number.checked_sub(1).map(|last| format!("needs: s{last},")).unwrap_or_default()
        ))
    )
}

fn programs(count: usize) -> String {
    format!("steps:\n{}", lines(count, |number| format!("  s{number}: {{uses: exec, with: {{command: ['true']}}}}")))
}

fn confined_programs(count: usize) -> String {
    programs(count).replace("exec,", "exec, allow: {run: [['true']]},")
}

fn services(count: usize) -> String {
    let service = |number| {
        format!("  s{number}: {{uses: service, with: {{name: s{number}, command: [sleep, 600], ready: {{file: /}}}}}}")
    };
    format!("steps:\n{}", lines(count, service))
}

fn users(count: usize) -> String {
    let user = |number| format!("      - {{name: user{number}, ssh-keys: [ssh-ed25519 KEY{number}]}}");
    format!("steps:\n  all:\n    uses: users\n    with:\n      users:\n{}", lines(count, user))
}

fn certificates(count: usize) -> String {
    format!(
        "steps:\n  all:\n    uses: pki\n    with:\n      dir: pki\n      names:\n{}",
        lines(count, |number| format!("      - host{number}.example"))
    )
}

fn vars_and_secrets(count: usize) -> String {
    let vars = lines(count, |number| format!("  v{}: 'x${{{{ vars.v{} }}}}'", number + 1, number / 2));
    let secrets = lines(count, |number| format!("  k{number}: {{env: PATH}}"));
    let files = lines(count, |number| {
        format!("      - {{path: out/{number}, content: '${{{{ vars.v{number} }}}} ${{{{ secrets.k{number} }}}}'}}")
    });
    format!(
        "vars:\n  v0: x\n{vars}secrets:\n{secrets}steps:\n  all:\n    uses: files\n    with:\n      files:\n{files}"
    )
}

const RUN: &str = "run plan.yaml --state-dir state";

/// A title, the usual size, the plan of a size, and commands of which the last is timed.
type Work = (&'static str, usize, fn(usize) -> String, &'static [&'static str]);

const WORK: [Work; 17] = [
    ("run: steps side by side", 100, side_by_side, &[RUN]),
    ("run: steps in a chain", 100, chain, &[RUN]),
    ("run again: steps side by side", 100, side_by_side, &[RUN, RUN]),
    ("run --dry-run: steps", 100, chain, &["run plan.yaml --state-dir state --dry-run"]),
    ("run: vars and secrets", 100, vars_and_secrets, &[RUN]),
    ("check: steps", 100, chain, &["check plan.yaml"]),
    ("try: steps", 100, chain, &["try plan.yaml"]),
    ("test: steps", 100, chain, &["test"]),
    ("status: steps", 100, chain, &[RUN, "status --state-dir state --timeline out.svg"]),
    ("user-data: steps", 100, chain, &["user-data plan.yaml --cloud nocloud"]),
    ("install: steps", 100, chain, &["install --root . --plan plan.yaml"]),
    ("lock: steps", 100, chain, &["lock plan.yaml --state-dir state"]),
    ("exec: programs", 20, programs, &[RUN]),
    ("exec: confined programs", 20, confined_programs, &[RUN]),
    ("service: daemons", 5, services, &[RUN]),
    ("users: accounts", 5, users, &[RUN]),
    ("pki: names", 10, certificates, &[RUN]),
];

pub fn bench(bench: &Bench) {
    for (title, usual, plan, commands) in WORK {
        let measure = |count| {
            let lab = Lab::under("/dev/shm").isolate();
            lab.write_plan(&plan(count));
            lab.write("plan.test.yaml", "version: 1\nplan: plan.yaml");
            let samples =
                commands.iter().map(|line| Sample::with_memory(lab.command(BOOTWRIGHT).args(line.split(' '))));
            samples.fold(None, |_, sample| Some(sample)).unwrap()
        };
        let (small, large) = (usual.to_string(), (usual * 10).to_string());
        let sizes: [crate::measure::Contender<'_>; 2] =
            [(&small, &|| measure(usual)), (&large, &|| measure(usual * 10))];
        bench.compare(title, 5, bench.sizes(&sizes));
    }
}
