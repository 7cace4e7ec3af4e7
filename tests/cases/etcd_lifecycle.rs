//! The `etcd` step after an edit of its plan, a loss of data or an interrupted join, with the real etcd on loopback.

use std::process::Stdio;

use crate::support::cluster::{self, arguments, kill, processes, sees};
use crate::support::{Lab, LoopDevice, Need, Reply, Run, Server, assert_contains, wait_until};

cases! {
    [Need::Root, Need::Cluster]:
        changed_name_is_refused_while_member_keeps_running,
        renamed_step_is_refused_unless_it_replaces_cluster,
        changed_data_dir_requires_current_copy_of_data,
        emptied_data_dir_starts_no_cluster_without_replace_cluster,
        cluster_that_lost_all_data_is_not_founded_again,
        learner_does_not_listen_for_clients_until_promoted,
        peer_url_is_accepted_after_member_update,
        data_dir_with_only_lost_and_found_gets_mode_0700;
}

fn format_step(name: &str, keys: &str) -> String {
    format!("{name}: {{uses: etcd, with: {{binary: bin/etcd, {keys}}}}}")
}

fn run_step(lab: &Lab, name: &str, keys: &str) -> Run {
    lab.run(&format!("steps: {{{}}}", format_step(name, keys)))
}

/// Starts a member, stores a key in it, and returns the cluster's id.
fn start_member(lab: &Lab, name: &str, keys: &str) -> String {
    let run = run_step(lab, name, keys).ok();
    lab.sh("bin/etcdctl put key value");
    run.output(name, "cluster-id").as_str().unwrap().into()
}

fn get_value(lab: &Lab) -> String {
    lab.sh("bin/etcdctl get key --print-value-only")
}

fn changed_name_is_refused_while_member_keeps_running() {
    let lab = cluster::lab();
    start_member(&lab, "main", "name: node-a");
    let pid = processes(&lab, "etcd");
    let assert_refused = || {
        let advice = "set `name: node-a` and `data-dir: /var/lib/etcd/node-a`";
        run_step(&lab, "main", "name: node-b").fails("main", advice);
        run_step(&lab, "main", "name: node-b, data-dir: /var/lib/etcd/node-a").fails("main", advice);
        assert!(!lab.exists("/var/lib/etcd/node-b"));
        assert_eq!(processes(&lab, "etcd"), pid);
    };
    assert_refused();
    // Version 0.1.0 stored only the cluster's id.
    lab.sh("rm $(find state -name own-member)");
    assert_refused();
    run_step(&lab, "main", "name: node-a, data-dir: /var/lib/etcd/node-a").unchanged();
    assert_eq!(get_value(&lab), "value");
}

fn renamed_step_is_refused_unless_it_replaces_cluster() {
    let lab = cluster::lab();
    let cluster = start_member(&lab, "old", "");
    kill(&lab, "etcd");
    run_step(&lab, "new", "").fails("new", &format!("/var/lib/etcd/old holds member `old` of cluster {cluster}"));
    assert!(!lab.exists("/var/lib/etcd/new"));

    // With its own peer URL it is a second store, which cannot read the first.
    run_step(&lab, "events", "client-url: 'http://127.0.0.1:4002'").ok();
    assert!(!sees(&lab, "etcd", "/var/lib/etcd/old"));
    lab.run_again(&[]).unchanged();

    run_step(&lab, "new", &format!("replace-cluster: '{cluster}'")).ok();
    assert_eq!(get_value(&lab), "");
    assert!(lab.exists("/var/lib/etcd/old/member/wal"));
}

fn changed_data_dir_requires_current_copy_of_data() {
    let lab = cluster::lab();
    start_member(&lab, "main", "data-dir: old");
    let pid = processes(&lab, "etcd");
    run_step(&lab, "main", "data-dir: new").fails("main", &lab.fill("and `data-dir: $DIR/old`"));
    assert!(!lab.exists("new"));

    lab.sh("cp -a old new; touch -d '1 minute ago' new/member/wal/*; bin/etcdctl put key later");
    lab.run_again(&[]).fails("main", "is an outdated copy");
    assert_eq!(processes(&lab, "etcd"), pid);

    kill(&lab, "etcd");
    lab.sh("rm -r new; cp -a old new");
    lab.run_again(&[]).ok();
    assert_eq!(get_value(&lab), "later");
}

fn emptied_data_dir_starts_no_cluster_without_replace_cluster() {
    let lab = cluster::lab();
    let cluster = start_member(&lab, "main", "data-dir: data");
    let command = arguments(&lab, "etcd");
    kill(&lab, "etcd");
    lab.sh("rm -r data/member");
    // As systemd would restart it, before any run.
    let restarted = Run::of(lab.command("timeout").arg("30").args(command.iter().filter(|word| !word.is_empty())));
    assert_contains(&restarted.exits(1).stderr, "cannot fetch cluster info");

    let advice = format!("set `replace-cluster: \"{cluster}\"`");
    lab.run_again(&[]).fails("main", &advice);
    run_step(&lab, "main", "data-dir: data, replace-cluster: beef").fails("main", &advice);
    assert!(!lab.exists("data/member/wal"));

    let replacement = start_member(&lab, "main", &format!("data-dir: data, replace-cluster: '{cluster}'"));
    assert_ne!(replacement, cluster);
    lab.run_again(&[]).unchanged();
    kill(&lab, "etcd");
    lab.sh("rm -r data/member");
    lab.run_again(&[]).fails("main", &format!("this step has run cluster {replacement}"));
}

fn cluster_that_lost_all_data_is_not_founded_again() {
    let lab = cluster::lab();
    let write_plan = |keys: &str| {
        let list = "[{name: a, peer-url: 'http://127.0.0.1:2380'}, {name: b, peer-url: 'http://127.0.0.2:2380'}]";
        let steps =
            ["a", "b"].map(|name| format_step(name, &format!("data-dir: {name}-data, cluster: {list}, {keys}")));
        lab.write_plan(&format!("steps: {{{}}}", steps.join(", ")));
    };
    write_plan("");
    let cluster = lab.run_again(&[]).ok().output("a", "cluster-id");
    kill(&lab, "etcd");
    lab.sh("rm -r a-data b-data");

    let log = std::fs::File::create(lab.path("run.log")).unwrap();
    let mut run = lab.run_command("plan.yaml").stdout(Stdio::null()).stderr(log).spawn().unwrap();
    let advice = format!("set `replace-cluster: {cluster}` on every member");
    wait_until("both members wait", || {
        assert!(run.try_wait().unwrap().is_none(), "{}", lab.read("run.log"));
        let log = lab.read("run.log");
        [" a: ", " b: "].iter().all(|step| log.lines().any(|line| line.contains(step) && line.contains(&advice)))
    });
    kill(&lab, "bootwright");
    run.wait().unwrap();
    assert!(!lab.exists("a-data/member/wal") && !lab.exists("b-data/member/wal"));

    write_plan(&format!("replace-cluster: {cluster}"));
    let replaced = lab.run_again(&[]).ok();
    assert_ne!(replaced.output("a", "cluster-id"), cluster);
    assert_eq!(replaced.output("a", "cluster-id"), replaced.output("b", "cluster-id"));
}

fn learner_does_not_listen_for_clients_until_promoted() {
    let lab = cluster::lab();
    lab.sh("bin/etcd --data-dir voter &>voter.log & until bin/etcdctl endpoint health; do kill -0 $!; done
            bin/etcdctl member add second --learner --peer-urls http://127.0.0.1:4002");
    // It stands in for the voter's client API, and defers every promotion.
    let members = lab.sh("curl -sf -d '{}' http://127.0.0.1:2379/v3/cluster/member/list");
    let api = Server::start(&lab, move |request| match request.path.as_str() {
        "/v3/cluster/member/promote" => Reply::new(412, r#"{"message": "not in sync with leader"}"#),
        _ => Reply::new(200, members.clone()),
    });
    let write_plan = |contact: &str| {
        let keys = format!("data-dir: data, client-url: 'http://127.0.0.1:4001', join: ['{contact}']");
        lab.write_plan(&format!("steps: {{{}}}", format_step("second", &keys)));
    };
    write_plan(&api.url(""));
    // The second run resumes the join that the first did not finish.
    for _ in 0..2 {
        let count_promotions = || api.requests().iter().filter(|request| request.path.ends_with("promote")).count();
        let promotion_count = count_promotions();
        let mut run = lab.run_command("plan.yaml").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        wait_until("a promotion is requested", || {
            assert!(run.try_wait().unwrap().is_none());
            count_promotions() > promotion_count + 1
        });
        assert_eq!(lab.sh("ss -Hltn sport = 4001"), "");
        kill(&lab, "bootwright");
        run.wait().unwrap();
    }
    write_plan("http://127.0.0.1:2379");
    assert_contains(&lab.run_again(&[]).ok().stderr, "promoted second");
    lab.sh("bin/etcdctl --endpoints 127.0.0.1:4001 put key value");
    lab.run_again(&[]).unchanged();
}

fn peer_url_is_accepted_after_member_update() {
    let lab = cluster::lab();
    let id = run_step(&lab, "main", "data-dir: data").ok().output("main", "member-id");
    let keys = "data-dir: data, peer-url: 'http://127.0.0.2:2380', join: ['http://127.0.0.3:2379']";
    let advice = format!("etcdctl member update {} --peer-urls http://127.0.0.2:2380", id.as_str().unwrap());
    run_step(&lab, "main", keys).fails("main", &advice);
    lab.sh(&format!("bin/{advice}"));
    lab.run_again(&[]).ok();
    lab.run_again(&[]).unchanged();
}

fn data_dir_with_only_lost_and_found_gets_mode_0700() {
    let lab = cluster::lab();
    let disk = LoopDevice::attach(&lab, 256);
    lab.sh(&format!("mkfs.ext4 -q {0}; mkdir /mnt/data; mount {0} /mnt/data", disk.node));
    assert_eq!(lab.mode("/mnt/data"), 0o755);
    run_step(&lab, "main", "data-dir: /mnt/data").ok();
    assert_eq!(lab.mode("/mnt/data"), 0o700);
    // As version 0.1.0 left it.
    lab.sh("chmod 755 /mnt/data");
    lab.run_again(&[]).ok();
    assert_eq!(lab.mode("/mnt/data"), 0o700);
    kill(&lab, "etcd");
}
