//! A reader's terminal in a lab. Its directory and its variables last from one block to the next.

use std::path::Path;

use crate::support::plugins::CARGO_ENV;
use crate::support::{BOOTWRIGHT, Lab, Need, Run, repository, tools};

pub struct Shell<'a> {
    pub lab: &'a Lab,
    /// What starts bash.
    wrapper: &'static [&'static str],
}

impl<'a> Shell<'a> {
    /// In a lab that is not isolated. The default state directory is the lab's, or for root an empty one.
    pub fn at_a_desk(lab: &'a Lab) -> Self {
        const HIDING: &[&str] =
            &["unshare", "--mount", "sh", "-ec", r#"mount -t tmpfs none /var/lib; exec "$@""#, "sh"];
        Self { lab, wrapper: if Need::Root.is_met() { HIDING } else { &[] } }
    }

    /// As root of an isolated lab.
    pub fn on_a_machine(lab: &'a Lab) -> Self {
        Self { lab, wrapper: &[] }
    }

    /// The same, with `examples` as in a checkout that has been built. What is written there stays in the lab.
    pub fn in_a_checkout(lab: &'a Lab) -> Self {
        let examples = repository().join("examples");
        lab.sh(&format!(
            r#"for lower in '{0}' '{1}'; do
                 layers=$(mktemp -d -p /run); mkdir $layers/{{upper,work}}
                 mount -t overlay overlay -o "lowerdir=$lower,upperdir=$layers/upper,workdir=$layers/work" "$lower"
               done
               ln -s '{0}' examples"#,
            examples.display(),
            env!("BOOTWRIGHT_PLUGIN_TARGET_DIR")
        ));
        Self::on_a_machine(lab)
    }

    /// All that it prints is in `stdout`.
    pub fn attempt(&self, script: &str) -> Run {
        let programs = [Path::new(BOOTWRIGHT).parent().unwrap().into(), tools().join("bin")];
        let inherited = std::env::var_os("PATH").unwrap();
        let path = std::env::join_paths(programs.into_iter().chain(std::env::split_paths(&inherited))).unwrap();
        let mut bash = self.lab.command("env");
        bash.args(self.wrapper).args([
            "timeout",
            "5m",
            "bash",
            "-c",
            &format!("{}\n{script}", include_str!("session.sh")),
        ]);
        bash.envs(["LAB", "DOCKER_CONFIG", "XDG_STATE_HOME"].map(|name| (name, self.lab.dir())));
        Run::of(bash.env("PATH", path).env_remove("KUBECONFIG").envs(CARGO_ENV))
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.attempt(script).ok().stdout
    }
}
