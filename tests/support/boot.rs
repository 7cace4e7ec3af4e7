//! A real Debian root under systemd, inside an isolated lab.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::namespaces::{Inside, shown_directories};
use super::{Lab, Need, Run, repository, tools, wait_until};

pub const BOOTABLE: Need = Need::Tool("bootable-root");

pub struct Boot {
    pub inside: Inside,
    nspawn: Child,
    cgroup: String,
}

impl Lab {
    /// An isolated lab with a copy-on-write Debian root at `/image`, not yet booted.
    pub fn with_image() -> Self {
        let lab = Self::isolated();
        let lower = tools().join("bootable-root");
        lab.sh(&format!(
            "mkdir /image /run/upper /run/work
             mount -t overlay overlay -o lowerdir={},upperdir=/run/upper,workdir=/run/work /image",
            lower.display()
        ));
        lab
    }

    /// With an image in which cloud-init is on, and leaves the lab's network alone.
    pub fn with_stock_image() -> Self {
        let lab = Self::with_image();
        lab.sh("cd /image/etc/cloud; rm cloud-init.disabled
                echo 'network: {config: disabled}' >cloud.cfg.d/99-network.cfg");
        lab
    }

    /// Whatever cloud this machine is on, the image's unit then asks only NoCloud.
    pub fn keep_to_nocloud(&self) {
        let only_nocloud = "[Service]\nExecStart=\nExecStart=/usr/local/bin/bootwright boot --cloud cloud-nocloud\n";
        self.write("/image/etc/systemd/system/bootwright.service.d/lab.conf", only_nocloud);
    }

    /// A lab whose commands and paths are those of a machine that has finished booting.
    pub fn booted() -> Self {
        let mut lab = Self::with_image();
        lab.boot();
        lab.await_boot();
        lab
    }

    /// Returns once systemd answers. The console goes to `console.log`.
    pub fn boot(&mut self) {
        let cgroup = self.dir().file_name().unwrap().to_str().unwrap().to_owned();
        let console = File::create(self.path("console.log")).unwrap();
        let mut command = self.command("bash");
        command.arg(repository().join("tests/support/boot.sh")).arg(&cgroup).arg("--bind").arg(self.dir());
        command.args(shown_directories().iter().map(|path| format!("--bind-ro={}", path.display())));
        let mut nspawn =
            command.stdin(Stdio::null()).stderr(console.try_clone().unwrap()).stdout(console).spawn().unwrap();
        let mut init = None;
        wait_until("systemd answers", || {
            assert!(nspawn.try_wait().unwrap().is_none(), "the boot ended:\n{}", self.read("console.log"));
            let mut descendants = children(nspawn.id()).into_iter().flat_map(children).flat_map(children);
            init = descendants.find(|pid| Path::new(&format!("/proc/{pid}/root/run/systemd/private")).exists());
            init.is_some()
        });
        self.boot = Some(Boot { inside: Inside(init.unwrap()), nspawn, cgroup });
    }

    /// Until no unit is still starting.
    pub fn await_boot(&self) {
        Run::of(self.command("systemctl").args(["is-system-running", "--wait"]));
    }

    /// Afterwards commands run beside the image again, and it can be booted anew.
    pub fn shut_down(&mut self) {
        Run::of(self.command("systemctl").arg("poweroff"));
        self.boot.take().unwrap().nspawn.wait().unwrap();
    }
}

fn children(pid: u32) -> Vec<u32> {
    let listed = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    listed.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

impl Drop for Boot {
    fn drop(&mut self) {
        if self.nspawn.try_wait().unwrap().is_none() {
            Run::of(Command::new("bash").args(["-c", &format!("kill -KILL {}", self.inside.0)]));
            self.nspawn.wait().unwrap();
        }
        let top = Run::of(Command::new("findmnt").args([
            "--first-only",
            "--noheadings",
            "--output=TARGET",
            "--types=cgroup2",
        ]));
        let cgroup = PathBuf::from(top.stdout.trim()).join(&self.cgroup);
        wait_until("the boot's cgroups are gone", || {
            Run::of(Command::new("find").arg(&cgroup).args(["-depth", "-type", "d", "-delete"]));
            !cgroup.exists()
        });
    }
}
