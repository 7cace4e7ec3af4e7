//! Signals, full and read-only disks, damaged state, and two runs at once.

use std::process::{Child, Stdio};

use super::node::{Node, STATE};
use crate::support::{BOOTWRIGHT, Lab, Need, Run, assert_contains, probe, wait_until};

cases! {
    []:
        each_signal_stops_the_children_and_leaves_a_true_status,
        what_a_failed_program_left_is_not_taken_for_done,
        a_killed_runs_temporary_goes_even_if_the_plan_went_back,
        damaged_compiled_code_is_never_run,
        runs_with_separate_state_tear_no_file;
    [Need::Root]:
        a_boot_that_is_stopped_while_it_loads_its_plan_ends,
        a_full_disk_fails_the_run_and_the_next_converges,
        a_read_only_directory_is_named_and_nothing_changes,
        a_damaged_record_is_remade_or_named,
        of_runs_at_once_one_works_and_the_rest_say_so;
}

fn start(lab: &Lab, state: &str) -> Child {
    // Under nohup the tests, and so their children, ignore SIGHUP.
    let mut command = lab.command("env");
    command.args(["--default-signal=HUP", BOOTWRIGHT, "run", "--json", "--state-dir", state, "plan.yaml"]);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn end(child: Child) -> Run {
    Run::from(child.wait_with_output().unwrap())
}

fn status(lab: &Lab, state: &str) -> Run {
    lab.bootwright(&["status", "--json", "--state-dir", state])
}

fn each_signal_stops_the_children_and_leaves_a_true_status() {
    for (signal, reason) in [("TERM", "interrupted"), ("INT", "interrupted"), ("HUP", "cut off"), ("KILL", "cut off")] {
        let lab = Lab::new();
        // The grandchildren ignore what can be ignored, and are found by the lab's name.
        let script = |name| format!("[sh, -c, 'trap \"\" TERM INT HUP; (touch $DIR/out/{name}; sleep 600; :) & wait']");
        lab.write_plan(&format!(
            "
steps:
  first: {{uses: files, with: {{directories: [{{path: out}}]}}}}
  loose: {{uses: exec, needs: first, when: once, with: {{command: {}}}}}
  confined: {{uses: exec, needs: first, allow: {{run: [[sh, '**']], write: [out]}}, with: {{command: {}}}}}
  next: {{uses: files, needs: loose}}",
            script("loose"),
            script("confined")
        ));
        let children = || Run::of(lab.command("pgrep").args(["-f", &lab.fill("touch $DIR/out")])).stdout;
        let run = start(&lab, "state");
        let is_recorded = || status(&lab, "state").stdout.matches("running sh").count() == 2;
        wait_until("both programs run", || lab.exists("out/loose") && lab.exists("out/confined") && is_recorded());
        assert_ne!(children(), "");
        lab.sh(&format!("kill -{signal} {}", run.id()));
        let run = end(run);
        if reason == "interrupted" {
            run.fails("loose", reason).fails("confined", reason);
        }
        wait_until(&format!("SIG{signal} ends the children"), || children().is_empty());
        let shown = status(&lab, "state").fails("loose", reason).fails("confined", reason);
        assert_eq!([shown.status("first"), shown.status("next")], ["changed", "blocked"]);
        assert!(!lab.exists("state/v1/steps/loose/done"));
    }
}

/// The signal comes as soon as it is listened for, so while the plugin is compiled.
fn a_boot_that_is_stopped_while_it_loads_its_plan_ends() {
    let lab = Lab::isolated();
    let plan = format!("version: 1\nsteps: {{loop: {{uses: '{}', every: 1h}}}}", probe().display());
    lab.write("/etc/bootwright/plan.yaml", plan);
    let code = lab.sh(&format!(
        "'{BOOTWRIGHT}' boot --state-dir state &
         until [[ /proc/$!/exe -ef '{BOOTWRIGHT}' ]] && ((0x$(sed -n 's/^SigCgt:\\s*//p' /proc/$!/status) & 1 << 14)); do :; done
         kill -TERM $!
         timeout 60 tail --pid $! -s 0.05 -f /dev/null || kill -KILL $!
         wait $! || echo $?"
    ));
    assert_eq!(code, "1");
    assert_contains(&status(&lab, "state").exits(1).stdout, "the run was interrupted");
}

fn what_a_failed_program_left_is_not_taken_for_done() {
    let lab = Lab::new();
    let plan = "steps: {init: {uses: exec, retries: 1, with: {cwd: ., creates: db, command: [sh, -c, 'mkdir db && cat input']}}}";
    lab.run(plan).fails("init", "db: remove it, or if it is whole, touch it");
    lab.run_again(&[]).fails("init", "File exists");
    lab.sh("touch -d tomorrow db");
    lab.run_again(&[]).unchanged();
    lab.sh("rmdir db; touch input");
    assert_eq!(lab.run_again(&[]).ok().status("init"), "changed");
    lab.run_again(&[]).unchanged();
}

fn a_killed_runs_temporary_goes_even_if_the_plan_went_back() {
    use crate::support::tracer::{Effect, Then};
    let lab = Lab::new();
    let plan =
        |text| format!("steps: {{one: {{uses: files, with: {{files: [{{path: out/file, content: {text}}}]}}}}}}");
    lab.run(&plan("old")).ok();
    lab.write_plan(&plan("new"));
    lab.trace("state", |moment| {
        if matches!(moment.effect, Effect::Rename(_, to) if to.ends_with("out/file")) { Then::Kill } else { Then::GoOn }
    });
    assert_contains(&lab.sh("ls -A out"), ".bootwright-");
    lab.run(&plan("old")).unchanged();
    assert_eq!(lab.sh("ls -A out"), "file");
}

fn damaged_compiled_code_is_never_run() {
    let lab = Lab::new();
    lab.tries("{}", &[]);
    let code = format!("state/v1/cache/{}", lab.sh("ls state/v1/cache | grep -v crc32"));
    let whole = std::fs::read(lab.path(&code)).unwrap();
    let mut damaged = whole.clone();
    damaged[0x2000..whole.len() / 4].fill(0xcc);
    lab.write(&code, damaged);
    lab.run_again(&[]).ok();
    assert!(std::fs::read(lab.path(&code)).unwrap() == whole);
}

fn runs_with_separate_state_tear_no_file() {
    let lab = Lab::new();
    lab.sh("seq 3000000 >source");
    lab.write_plan("steps: {one: {uses: files, with: {files: [{path: out/copy, from: source}]}}, two: {uses: download, with: {urls: source, hash: none, to: out/fetched}}}");
    let runs: Vec<Child> = (0..4).map(|number| start(&lab, &format!("state{number}"))).collect();
    runs.into_iter().for_each(|run| drop(end(run).ok()));
    assert_eq!(lab.sh("cmp source out/copy; cmp source out/fetched; ls -A out | xargs"), "copy fetched");
}

/// /srv, which holds the state too, runs out of space or of inodes at a later point each time.
fn a_full_disk_fails_the_run_and_the_next_converges() {
    let new_node = || Node::new(Lab::isolated(), |lab| drop(lab.sh("mount -t tmpfs -o mode=755 small /srv")));
    let node = new_node();
    node.run().ok();
    let (before, whole) = (new_node().files(), node.picture());
    let sizes = [4, 8, 16, 24, 40, 400].map(|kibibytes| format!("size={kibibytes}k"));
    for limit in sizes.into_iter().chain([3, 6, 7, 10, 15, 22, 30].map(|inodes| format!("nr_inodes={inodes}"))) {
        let node = new_node();
        node.lab.sh(&format!("mount -o remount,{limit} /srv"));
        assert_contains(&node.run().exits(1).stderr, "No space left on device");
        assert_ne!(status(&node.lab, STATE).code, Some(0), "{limit}");
        node.assert_nothing_torn(&before, &whole, &limit);
        node.lab.sh("mount -o remount,size=100m,nr_inodes=1000 /srv");
        node.assert_converges(&whole, &limit);
    }
    // The verdict of an earlier run must not stand for one that could not be recorded.
    node.lab.sh("mount -o remount,size=2m /srv; rm /srv/bin/blob; cat /dev/zero >/srv/filler || true");
    assert_contains(&node.run().exits(1).stderr, "No space left on device");
    assert_ne!(status(&node.lab, STATE).code, Some(0));
}

fn a_read_only_directory_is_named_and_nothing_changes() {
    let node = Node::new(Lab::isolated(), |_| ());
    let (lab, remedy) = (&node.lab, "Read-only file system (os error 30). Mount it read-write");
    let (before, blank) = (node.files(), node.disk.digest());
    lab.sh("mount --bind -o ro /srv /srv");
    assert_contains(&node.run().exits(1).stderr, &format!("cannot make the state directory {STATE}: {remedy}"));
    assert_eq!((node.files(), node.disk.digest()), (before, blank));
    lab.sh("umount /srv; mkdir /srv/bin; for path in /srv/app /srv/bin; do mount --bind -o ro $path $path; done");
    let run = node.run().fails("config", remedy).fails("binary", &format!("cannot write /srv/bin/blob: {remedy}"));
    assert_eq!(["store", "agent", "release"].map(|step| run.status(step)), ["blocked", "blocked", "changed"]);
    assert_eq!(lab.sh("find /srv/app /srv/bin -type f | xargs cat"), "old text");
    lab.sh("umount /srv/app /srv/bin");
    node.run().ok();
}

/// Each record in turn is emptied, halved, and filled with other bytes.
fn a_damaged_record_is_remade_or_named() {
    let node = Node::new(Lab::isolated(), |_| ());
    node.run().ok();
    let (lab, whole) = (&node.lab, node.picture());
    let uuid = || lab.sh("findmnt -no UUID /mnt/data");
    let (records, first_uuid) = (lab.sh(&format!("find {STATE} -type f")), uuid());
    assert_eq!(records.lines().count(), 23, "{records}");
    for record in records.lines() {
        for damage in 0..3 {
            let bytes = std::fs::read(lab.path(record)).unwrap();
            lab.write(record, [&[][..], &bytes[..bytes.len() / 2], b"\xff\0[{"][damage]);
            assert!(status(lab, STATE).code.is_some_and(|code| code <= 1), "{record}");
            let run = node.run();
            if run.code != Some(0) {
                assert_contains(&run.exits(1).stderr, &format!("{record} is damaged"));
                let service =
                    [("store.pid", 7001), ("agent.pid", 7002)].into_iter().find(|(name, _)| record.ends_with(name));
                service.map(|(_, seconds)| lab.sh(&format!("pkill -fx 'sleep {seconds}'")));
                lab.sh(&format!("rm {record}"));
                node.run().ok();
            }
            assert_eq!(node.picture(), whole, "{record}");
        }
    }
    assert_eq!(uuid(), first_uuid);
}

fn of_runs_at_once_one_works_and_the_rest_say_so() {
    let alone = Node::new(Lab::isolated(), |_| ());
    alone.run().ok();
    let node = Node::new(Lab::isolated(), |_| ());
    let runs: Vec<Run> = (0..4).map(|_| start(&node.lab, STATE)).collect::<Vec<_>>().into_iter().map(end).collect();
    let (worked, others): (Vec<_>, Vec<_>) = runs.into_iter().partition(|run| run.stdout.contains("\"changed\""));
    assert_eq!(worked.into_iter().map(Run::ok).count(), 1);
    for run in others {
        if run.code == Some(0) {
            drop(run.unchanged())
        } else {
            assert_contains(&run.exits(1).stderr, "another run holds /srv/state")
        }
    }
    assert_eq!(node.picture(), alone.picture());
}
