//! A small node whose plan has every kind of effect, and all that can be seen of it afterwards.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;

use crate::support::tracer::{Moment, TRACE_LOG, Then};
use crate::support::{BOOTWRIGHT, Lab, LoopDevice, Reply, Run, Server, sha256};

pub const STATE: &str = "/srv/state";
const PLAN: &str = r#"
name: node
instance: ${{ machine.arch }}
steps:
  disk: {uses: disk, with: {device: /dev/disk/by-id/data, mount: /mnt/data, format-options: [-b, 4096]}}
  account: {uses: users, with: {users: [{name: keeper, home: /srv/keeper, ssh-keys: [ssh-ed25519 AAAA]}]}}
  config:
    uses: files
    needs: account
    with:
      directories: [{path: /srv/app/spool, owner: keeper, mode: 0770}]
      files:
        - {path: /srv/app/old.conf, content: new text}
        - {path: /srv/app/deep/er/key, content: private, owner: keeper, mode: 0400}
      links: [{path: /srv/app/current, target: deep/er}]
  many:
    uses: files
    needs: disk
    when: once
    with: {files: [MANY]}
  binary: {uses: download, with: {urls: SERVER/blob, hash: "sha256:BLOB", to: /srv/bin/blob, mode: 0755}}
  release:
    uses: download
    needs: [disk, account]
    when: per-instance
    with: {urls: SERVER/release.tgz, hash: "sha256:RELEASE", to: /mnt/data/release, extract: true, owner: keeper}
  enrol: {uses: exec, when: once, with: {command: [sh, -ec, 'echo begun >/srv/enrolled; echo ended >>/srv/enrolled']}}
  seed: {uses: exec, with: {creates: /srv/seeded, command: [sh, -ec, 'echo begun >/srv/seeded; echo ended >>/srv/seeded']}}
  store:
    uses: service
    needs: [config, release]
    with: {name: store, command: [sleep, 7001], user: keeper, data: [/mnt/data/store], restart-on: [/srv/app/old.conf], ready: {file: /srv}}
  agent:
    uses: service
    needs: [binary, account]
    allow: {run: [[sleep, '*']], service: [agent], read: [/srv/bin], write: [/srv/agent]}
    with: {name: agent, command: [sleep, 7002], user: keeper, ready: {file: /srv/bin}}"#;

static BLOB: LazyLock<Vec<u8>> = LazyLock::new(|| (0..200_000u32).flat_map(u32::to_le_bytes).collect());
static RELEASE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let lab = Lab::new();
    lab.sh(
        "mkdir -p in/bin in/share/doc in/tmp; cd in; seq 20000 >bin/tool; chmod 755 bin/tool; ln bin/tool bin/twin
        echo read me >share/doc/README; ln -s ../share/doc bin/doc; chmod 1777 tmp; chmod 750 share; tar -czf ../out *",
    );
    fs::read(lab.path("out")).unwrap()
});

/// What each path holds, and under other names the mounts, accounts and services.
pub type Picture = BTreeMap<String, String>;

pub struct Node {
    pub disk: LoopDevice,
    pub lab: Lab,
}

impl Node {
    /// `prepare` comes before anything is put in /srv.
    pub fn new(lab: Lab, prepare: impl FnOnce(&Lab)) -> Self {
        prepare(&lab);
        let disk = LoopDevice::attach(&lab, 16);
        disk.link_at(&lab, "/dev/disk/by-id/data");
        let server =
            Server::start(&lab, |request| Reply::new(200, if request.path == "/blob" { &**BLOB } else { &**RELEASE }));
        // Enough to be synced together.
        let many: Vec<String> = (0..16).map(|n| format!("{{path: /mnt/data/many/{n}, content: 'file {n}'}}")).collect();
        let plan = PLAN.replace("MANY", &many.join(", ")).replace("SERVER", &server.url(""));
        lab.write_plan(&plan.replace("BLOB", &sha256(&*BLOB)).replace("RELEASE", &sha256(&*RELEASE)));
        lab.sh("mkdir -p /srv/app; echo old text >/srv/app/old.conf; sync /srv/app/old.conf /srv/app /srv");
        Self { lab, disk }
    }

    pub fn run(&self) -> Run {
        Run::of(self.lab.command(BOOTWRIGHT).args(["run", "--json", "--state-dir", STATE, "plan.yaml"]))
    }

    /// Gives each effect of a run that must succeed.
    pub fn run_unbroken(&self) -> Vec<Moment> {
        let mut moments = Vec::new();
        let status = self.lab.trace(STATE, |moment| {
            moments.push(moment);
            Then::GoOn
        });
        assert_eq!(status, Some(0), "{}", self.lab.read(TRACE_LOG));
        moments
    }

    /// Kills a run just before its effect of this number, once `first` is done. Says where that was,
    /// or `None` if the run ended sooner.
    pub fn kill_at(&self, point: usize, first: impl Fn() + Sync) -> Option<String> {
        let (mut seen, mut place) = (0, None);
        let status = self.lab.trace(STATE, |Moment { effect, program }| {
            seen += 1;
            if seen <= point {
                return Then::GoOn;
            }
            place = Some(format!("killed at effect {point}, {effect:?} by {program}"));
            first();
            Then::Kill
        });
        assert!(status.is_none_or(|status| status == 0), "{}", self.lab.read(TRACE_LOG));
        place
    }

    pub fn files(&self) -> Picture {
        let mut picture = Picture::new();
        let mut pending = vec!["/srv".to_owned(), "/mnt/data".into()];
        while let Some(path) = pending.pop() {
            let here = self.lab.path(&path);
            let Ok(found) = here.symlink_metadata() else { continue };
            let content = if found.is_dir() {
                let names = fs::read_dir(&here).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
                // The skeleton of a home is useradd's own affair.
                pending.extend(
                    names.filter(|name| path != "/srv/keeper" || name == ".ssh").map(|name| format!("{path}/{name}")),
                );
                "directory".into()
            } else if found.is_symlink() {
                fs::read_link(&here).unwrap().display().to_string()
            } else if path.starts_with(STATE) {
                "a record".into()
            } else {
                sha256(fs::read(&here).unwrap())[..16].into()
            };
            let mode = if path == "/srv/keeper" { found.mode() & 0o700 } else { found.mode() & 0o7777 };
            picture.insert(path, format!("{content} {mode:o} {}:{}", found.uid(), found.gid()));
        }
        picture
    }

    pub fn picture(&self) -> Picture {
        // A service's launcher may not have become its program yet.
        let rest = self.lab.sh(
            "until services=$(ps -o user=,args= -C sleep | sort); [[ $services = *7001*7002* ]] || ((SECONDS > 60)); do sleep 0.01; done
             echo \"$services\"; sed \"s/$(blkid -p -s UUID -o value /dev/disk/by-id/data)/OURS/\" /etc/fstab
             grep -o ' /mnt/data .*' /proc/mounts; grep -h ^keeper: /etc/passwd /etc/group; grep -c ^keeper: /etc/shadow
             compgen -G '/etc/.bootwright-*' || compgen -G '/var/log/bootwright/.bootwright-*' || true",
        );
        let mut picture = self.files();
        picture.insert("the rest".into(), rest);
        picture
    }

    /// Each file is absent, as it was before, or whole. What programs write is their own affair.
    #[track_caller]
    pub fn assert_nothing_torn(&self, before: &Picture, whole: &Picture, place: &str) {
        for (path, found) in self.files() {
            let is_a_programs = ["/srv/enrolled", "/srv/seeded", "/srv/keeper"].contains(&&*path);
            let is_whole = [before, whole].iter().any(|picture| picture.get(&path) == Some(&found));
            let is_hidden = path.contains("/.bootwright-") || path.starts_with(STATE);
            assert!(is_whole || is_a_programs || is_hidden, "{place}: {path} is {found}, not {:?}", whole.get(&path));
        }
    }

    /// The next run succeeds, and leaves this machine.
    #[track_caller]
    pub fn assert_converges(&self, whole: &Picture, place: &str) {
        let run = self.run();
        assert_eq!(run.code, Some(0), "{place}\n{}", run.stderr);
        let found = self.picture();
        let differing = |one: &Picture, other: &Picture| -> Picture {
            one.iter()
                .filter(|(path, text)| other.get(*path) != Some(text))
                .map(|(path, text)| (path.clone(), text.clone()))
                .collect()
        };
        assert_eq!(differing(&found, whole), differing(whole, &found), "{place}\n{}", run.stderr);
    }

    pub fn stop_services(&self) {
        // A launcher is `exe` at first, and may fork between a look and the kill.
        self.lab.sh("while pkill -KILL -x -r D,R,S 'sleep|bootwright|exe'; do :; done");
    }

    /// Ends the node.
    #[track_caller]
    pub fn assert_filesystem_is_sound(self, place: &str) {
        self.stop_services();
        let check =
            Run::of(self.lab.command("sh").args(["-c", &format!("umount /mnt/data && e2fsck -fn {}", self.disk.node)]));
        assert_eq!(check.code, Some(0), "{place}\n{}{}", check.stdout, check.stderr);
    }
}
