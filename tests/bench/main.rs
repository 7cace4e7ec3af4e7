//! bootwright beside its peers and the floor, in one run. Nothing here asserts a time.
//!
//! `./dev bench [--smoke] [--chart] [SUBJECT...]`

#[allow(dead_code, unused_imports, unused_macros, reason = "the cases use the rest")]
#[path = "../support/mod.rs"]
mod support;

mod addons;
mod boot;
mod cases;
mod chart;
mod control_plane;
mod download;
mod files;
mod footprint;
mod growth;
mod measure;
mod plugins;
mod startup;
mod whole;

use measure::Bench;
use support::Need;

/// This program is built as the tests are, so that the release profile is compiled only once.
pub const BOOTWRIGHT: &str = env!("BOOTWRIGHT_RELEASE");

type Subject = (&'static str, &'static [Need], fn(&Bench));

const IGNITION: Need = Need::Tool("bin/ignition-apply");

#[rustfmt::skip]
const SUBJECTS: &[Subject] = &[
    ("boot", &[Need::Root, support::BOOTABLE], boot::bench),
    ("startup", &[], startup::bench),
    ("files", &[IGNITION], files::bench),
    ("footprint", &[IGNITION], footprint::bench),
    ("growth", &[Need::Root], growth::bench),
    ("whole", &[Need::Root, Need::Cluster], whole::bench),
    ("cases", &[], cases::bench),
    ("plugins", plugins::NEEDS, plugins::bench),
    ("download", download::NEEDS, download::bench),
    ("control-plane", &[Need::Root, Need::Cluster], control_plane::bench),
    ("addons", &[Need::Root, Need::Cluster], addons::bench),
];

fn main() {
    support::set_usual_umask();
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let bench = Bench { smoke: arguments.iter().any(|argument| argument == "--smoke"), leads: Default::default() };
    let wanted: Vec<&str> =
        arguments.iter().map(String::as_str).filter(|argument| !argument.starts_with("--")).collect();
    for name in &wanted {
        assert!(SUBJECTS.iter().any(|(known, ..)| known == name), "there is no subject {name}");
    }
    for (name, needs, run) in SUBJECTS.iter().filter(|(name, ..)| wanted.is_empty() || wanted.contains(name)) {
        match needs.iter().find(|need| !need.is_met()) {
            None => run(&bench),
            Some(need) if std::env::var_os("BOOTWRIGHT_SKIP_NOTHING").is_some() => panic!("{name} needs {need:?}"),
            Some(need) => println!("\n{name}: skipped, as it needs {need:?}"),
        }
    }
    if arguments.iter().any(|argument| argument == "--chart") {
        std::fs::write(support::repository().join("docs/performance.svg"), chart::svg(&bench.leads.borrow())).unwrap();
    }
}
