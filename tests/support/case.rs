//! A case, and what it needs of the machine.

use libtest_mimic::Trial;

use super::{shared, tools};

#[derive(Clone, Copy, Debug)]
pub enum Need {
    Root,
    /// etcd and Kubernetes, as `./dev setup` installs them.
    Cluster,
    /// The reference material of [`shared`].
    Shared,
    /// A program on the `PATH`.
    Program(&'static str),
    /// A path under [`tools`].
    Tool(&'static str),
}

impl Need {
    pub fn is_met(self) -> bool {
        let on_path =
            |name| std::env::split_paths(&std::env::var_os("PATH").unwrap()).any(|path| path.join(name).exists());
        match self {
            Self::Root => rustix::process::geteuid().is_root(),
            Self::Cluster => Self::Tool("kubernetes-server.tar.gz.sha256").is_met(),
            Self::Shared => shared().join("originals").is_dir(),
            Self::Program(name) => on_path(name),
            Self::Tool(path) => tools().join(path).exists(),
        }
    }
}

pub struct Case {
    name: String,
    unmet: Option<Need>,
    body: fn(),
}

impl Case {
    pub fn new(module: &str, name: &str, needs: &[Need], body: fn()) -> Self {
        let subject = module.split_once("cases::").map_or(module, |(_, subject)| subject);
        Self { name: format!("{subject}::{name}"), unmet: needs.iter().copied().find(|need| !need.is_met()), body }
    }

    /// A case that cannot run here is reported as skipped, or fails where none may be.
    pub fn into_trial(self) -> Trial {
        let Some(need) = self.unmet else {
            return Trial::test(self.name, move || {
                (self.body)();
                Ok(())
            });
        };
        let trial = Trial::test(self.name, move || Err(format!("it needs {need:?}").into()));
        trial
            .with_kind(format!("needs {need:?}"))
            .with_ignored_flag(std::env::var_os("BOOTWRIGHT_SKIP_NOTHING").is_none())
    }
}
