//! Clusters of `etcd` steps and `examples/ha-control-plane`. Each master is a lab on one switch.

use std::fs::File;
use std::process::{Child, Command, Stdio};

use serde_json::Value as Json;

use crate::support::cluster::{self, arguments, kill, processes};
use crate::support::{Lab, Need, Run, Switch, assert_contains, repository, wait_until};

cases! {
    []:
        a_list_that_cannot_work_is_refused;
    [Need::Root, Need::Cluster]:
        empty_members_never_start_a_second_cluster,
        join_replaces_only_a_member_that_is_dead,
        two_members_that_ran_alone_are_not_one_cluster,
        the_example_outlives_a_master_and_takes_it_back_wiped;
}

const LIST: &str = "cluster: [{name: master-1, peer-url: 'https://192.0.2.1:2380'}, \
    {name: master-2, peer-url: 'https://192.0.2.2:2380'}, {name: master-3, peer-url: 'https://192.0.2.3:2380'}]";
const KUBECTL: &str = "bin/kubectl --kubeconfig /etc/kubernetes/admin.conf --request-timeout 5s";

struct Site {
    switch: Switch,
    /// Holds the example, and the CAs that it made.
    desk: Lab,
}

impl Site {
    fn new() -> Self {
        let desk = Lab::new();
        desk.sh(&format!(
            "cp -r '{}' example; rm -rf example/ca",
            repository().join("examples/ha-control-plane").display()
        ));
        Run::of(&mut desk.run_command("example/ca.yaml")).ok();
        Self { switch: Switch::new(), desk }
    }

    /// A blank `master-NUMBER`.
    fn machine(&self, number: usize) -> Lab {
        let lab = cluster::lab();
        self.switch.plug(&lab, number);
        lab.sh(&format!("hostname master-{number}"));
        Run::of(Command::new("cp").arg("-a").arg(self.desk.path("example")).arg(lab.dir())).ok();
        lab
    }
}

/// Writes a plan with etcd alone.
fn plan(lab: &Lab, keys: &str) {
    let name = if keys.starts_with("name:") { "" } else { "name: '${{ machine.hostname }}'," };
    lab.write_plan(&format!(
        "steps:
  pki: {{uses: pki, with: {{ca: example/ca/pki, names: [192.0.2.1, 192.0.2.2, 192.0.2.3, 192.0.2.4]}}}}
  etcd:
    uses: etcd
    timeout: 2m
    with: {{binary: bin/etcd, data-dir: data, log: etcd.log, pki: '${{{{ steps.pki.dir }}}}', {name} {keys}}}"
    ));
}

fn run(lab: &Lab, keys: &str) -> Run {
    plan(lab, keys);
    lab.run_again(&[])
}

/// Starts a run, and returns once it says that it waits for this reason.
fn waiting(lab: &Lab, keys: &str, reason: &str) -> Child {
    plan(lab, keys);
    let log = File::create(lab.path("run.log")).unwrap();
    let mut child = lab.run_command("plan.yaml").stdout(Stdio::piped()).stderr(log).spawn().unwrap();
    wait_until(reason, || {
        assert!(child.try_wait().unwrap().is_none(), "it did not wait:\n{}", lab.read("run.log"));
        lab.read("run.log").contains(reason)
    });
    child
}

fn cut_short(lab: &Lab, mut run: Child) {
    kill(lab, "bootwright|etcd");
    run.wait().unwrap();
}

/// Starts each once the one before runs an etcd, and gives the runs in the same order.
fn in_order(labs: &[&Lab], run: impl Fn(&Lab) -> Run + Sync) -> Vec<Run> {
    std::thread::scope(|scope| {
        let (mut threads, run) = (Vec::new(), &run);
        for lab in labs {
            let thread = scope.spawn(move || run(lab));
            wait_until("an etcd runs", || thread.is_finished() || !processes(lab, "etcd").is_empty());
            threads.push(thread);
        }
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Runs a script in which `ctl` is etcdctl for the lab's own member.
fn ctl(lab: &Lab, script: &str) -> String {
    let tls = "--cacert $pki/ca.crt --cert $pki/healthcheck-client.crt --key $pki/healthcheck-client.key";
    let endpoint = "--endpoints https://192.0.2.$(uname -n | cut -d- -f2):2379";
    lab.sh(&format!("pki=/etc/kubernetes/pki/etcd; ctl() {{ bin/etcdctl {tls} {endpoint} \"$@\"; }}\n{script}"))
}

/// A line for each: its name, its id, and whether it is a learner.
fn members(lab: &Lab) -> String {
    ctl(lab, "ctl member list | awk -F ', ' '{print $3, $1, $6}' | sort")
}

/// The members as JSON, from the peer URL. Unlike etcdctl's list, it needs no quorum.
fn get_roster(lab: &Lab) -> String {
    let tls = "--cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key";
    lab.sh(&format!(
        "cd /etc/kubernetes/pki/etcd; curl -sf --http1.1 {tls} https://192.0.2.$(uname -n | cut -d- -f2):2380/members"
    ))
}

fn voter(name: &str, run: &Run) -> String {
    format!("{name} {} false", run.output("etcd", "member-id").as_str().unwrap())
}

fn assert_one_cluster(runs: &[Run]) -> Json {
    let ids: Vec<_> = runs.iter().map(|run| run.output("etcd", "cluster-id")).collect();
    assert!(ids.iter().all(|id| id.is_string() && *id == ids[0]), "{ids:?}");
    ids[0].clone()
}

fn assert_serves_no_client(lab: &Lab) {
    assert_eq!(lab.sh("ss -Hltn sport = 2379"), "");
    assert!(!lab.exists("data/member/wal"));
}

fn a_list_that_cannot_work_is_refused() {
    let lab = Lab::new();
    let check = |keys: &str| {
        lab.write_plan(&format!("steps: {{etcd: {{uses: etcd, with: {{{keys}}}}}}}"));
        lab.bootwright(&["check", "plan.yaml"])
    };
    let listed = |keys: &str| format!("pki: k8s, name: master-1, {keys}");
    check(&listed(LIST)).ok();
    check(&format!("pki: k8s, name: other, {LIST}")).refused("`other` is not in `cluster`, which lists master-1, ");
    check(&listed(&LIST.replace("master-3", "master-2"))).refused("`master-2` is listed twice");
    check(&listed(&LIST.replace("2.3:", "2.2:"))).refused("https://192.0.2.2:2380 is listed twice");
    check(&listed(&LIST.replace("192.0.2.3", "0.0.0.0"))).refused("is no machine's address");
    check(&listed(&format!("{LIST}, client-url: 'https://192.0.2.1:4001'"))).refused("Give it only there");
    check(&format!("name: master-1, {}", LIST.replace("https", "http")))
        .refused("cluster: http://192.0.2.1:2380 is beyond loopback");
    check("pki: k8s, join: ['https://192.0.2.2:2379']").refused("other machines cannot reach https://127.0.0.1:2380");
    check("flags: {initial-cluster-state: existing}").refused("use `cluster` or `join`");
}

fn empty_members_never_start_a_second_cluster() {
    let site = Site::new();
    let [one, two, three] = [1, 2, 3].map(|number| site.machine(number));
    let runs: Vec<_> = in_order(&[&one, &three, &two], |lab| run(lab, LIST)).into_iter().map(Run::ok).collect();
    let cluster = assert_one_cluster(&runs);
    let voters = [voter("master-1", &runs[0]), voter("master-2", &runs[2]), voter("master-3", &runs[1])];
    assert_eq!(members(&two), voters.join("\n"));
    assert_eq!(one.sh("ls data"), "member");
    one.run_again(&[]).unchanged();
    ctl(&one, "ctl put key value");

    // The founder loses its data, and its service starts again before the plan does, as under systemd.
    let command = arguments(&one, "etcd");
    kill(&one, "etcd");
    one.sh("rm -r data");
    let restarted = Run::of(one.command("timeout").arg("30").args(command.iter().filter(|word| !word.is_empty())));
    assert_contains(&restarted.exits(1).stderr, "cannot fetch cluster info");
    assert!(!one.exists("data/member/wal"));

    // Cut off, it cannot know that the others have data.
    site.switch.set(1, false);
    let cut_off = waiting(&one, LIST, "master-2 does not answer, and may hold data");
    assert_serves_no_client(&one);
    site.switch.set(1, true);
    let back = Run::from(cut_off.wait_with_output().unwrap()).ok();
    assert_eq!(back.output("etcd", "cluster-id"), cluster);
    assert_ne!(voter("master-1", &back), voters[0]);
    let voters = [voter("master-1", &back), voters[1].clone(), voters[2].clone()].join("\n");
    assert_eq!(members(&three), voters);
    assert_eq!(ctl(&one, "ctl get key --consistency s --print-value-only"), "value");

    // Two blank machines are a majority, and the third has the only copy.
    let roster = get_roster(&three);
    drop((one, two));
    let [one, two] = [1, 2].map(|number| site.machine(number));
    let second = waiting(&two, LIST, "no member has a quorum");
    let reason = format!("master-3 has the data of cluster {}, which has no quorum", cluster.as_str().unwrap());
    let first = waiting(&one, LIST, &reason);
    [&one, &two].into_iter().for_each(assert_serves_no_client);
    assert_eq!(get_roster(&three), roster);
    cut_short(&one, first);
    cut_short(&two, second);

    // The power cut has torn the scratch data of a waiting member, and there is some left from before.
    two.sh("cd data/waiting; echo torn | tee */member/snap/db */member/wal/*.wal; mkdir -p waiting.old/member");
    cut_short(&two, waiting(&two, LIST, "no member has a quorum"));
    assert_eq!(two.sh("ls data/waiting | wc -l"), "1");
}

fn join_replaces_only_a_member_that_is_dead() {
    let site = Site::new();
    let [one, two, three] = [1, 2, 3].map(|number| site.machine(number));
    let urls =
        |number| format!("client-url: 'https://192.0.2.{number}:2379', peer-url: 'https://192.0.2.{number}:2380'");
    let joining = |number| format!("{}, join: ['https://192.0.2.1:2379']", urls(number));
    let first = run(&one, &urls(1)).ok();
    // As a run that was killed after its add would leave it.
    let added = ctl(&one, "ctl put key value; ctl member add master-2 --learner --peer-urls https://192.0.2.2:2380");
    let second = run(&two, &joining(2)).ok();
    assert_contains(&added, second.output("etcd", "member-id").as_str().unwrap());
    assert_contains(&second.stderr, "promoted master-2");
    let voters = [voter("master-1", &first), voter("master-2", &second)].join("\n");
    assert_eq!(members(&one), voters);
    two.run_again(&[]).unchanged();

    // A wrong name, and a wrong data directory.
    cut_short(&three, waiting(&three, &format!("name: master-2, {}", joining(3)), "which is alive and is left alone"));
    let pid = processes(&two, "etcd");
    two.write("plan.yaml", two.read("plan.yaml").replace("data-dir: data", "data-dir: other"));
    two.run_again(&[]).fails("etcd", "is alive at https://192.0.2.2:2380, and is left alone");
    assert_eq!([members(&one), processes(&two, "etcd")], [voters, pid]);

    let third = run(&three, &joining(3)).ok();
    // Its successor has a new address.
    drop(two);
    let successor = site.machine(4);
    let fourth = run(&successor, &format!("name: master-2, {}", joining(4))).ok();
    let voters = [voter("master-1", &first), voter("master-2", &fourth), voter("master-3", &third)];
    assert_eq!(members(&one), voters.join("\n"));
    assert_eq!(ctl(&successor, "ctl get key --consistency s --print-value-only"), "value");

    // The first was never told of the others, but has seen them.
    run(&one, &urls(1)).ok();
    kill(&one, "etcd");
    one.sh("rm -r data");
    one.run_again(&[]).fails("etcd", "this member had peers, and would start a second cluster");
    assert!(!one.exists("data"));
}

fn two_members_that_ran_alone_are_not_one_cluster() {
    let site = Site::new();
    let [one, two] = [1, 2].map(|number| site.machine(number));
    for (lab, number) in [(&one, 1), (&two, 2)] {
        run(lab, &format!("peer-url: 'https://192.0.2.{number}:2380'")).ok();
    }
    let pid = processes(&one, "etcd");
    run(&one, LIST).fails("etcd", "but master-2 has that of");
    assert_eq!(processes(&one, "etcd"), pid);
}

fn run_example(lab: &Lab) -> Run {
    let vars = [
        "masters={master-1: 192.0.2.1, master-2: 192.0.2.2, master-3: 192.0.2.3}",
        "lease={duration: 10s, renew: 9s, retry: 1s}",
        "bin-dir=$DIR/bin",
        "etcd-binary=$DIR/bin/etcd",
    ];
    Run::of(lab.run_command("example/plan.yaml").args(vars.iter().flat_map(|pair| ["--var".into(), lab.fill(pair)])))
}

fn kubectl(lab: &Lab, words: &str) -> Option<String> {
    let run = Run::of(lab.command("sh").args(["-c", &format!("{KUBECTL} {words}")]));
    (run.code == Some(0)).then_some(run.stdout)
}

/// The index of the master whose controller manager holds the lease.
fn leader(lab: &Lab) -> Option<usize> {
    let holder = kubectl(lab, "-n kube-system get lease kube-controller-manager -o jsonpath={.spec.holderIdentity}")?;
    Some(holder.strip_prefix("master-")?.split('_').next()?.parse::<usize>().ok()? - 1)
}

/// Runs the plan on each, and lists those that managed the addons.
fn addon_managers(labs: &[Lab], indices: &[usize]) -> Vec<usize> {
    indices.iter().copied().filter(|index| run_example(&labs[*index]).ok().output("addons", "leader") == true).collect()
}

fn the_example_outlives_a_master_and_takes_it_back_wiped() {
    let site = Site::new();
    let mut labs = [1, 2, 3].map(|number| site.machine(number));
    let runs: Vec<_> = in_order(&[&labs[2], &labs[1], &labs[0]], run_example).into_iter().map(Run::ok).collect();
    let cluster = assert_one_cluster(&runs);
    wait_until("a controller manager leads", || leader(&labs[0]).is_some());
    let lost = leader(&labs[0]).unwrap();
    assert_eq!(addon_managers(&labs, &[0, 1, 2]), [lost]);
    let others: Vec<_> = (0..3).filter(|index| *index != lost).collect();
    let survivor = &labs[others[0]];
    kubectl(survivor, "get clusterrolebinding viewers").unwrap();
    // Each API server publishes the list every 10 s, and concurrent updates can conflict.
    wait_until("all API servers are endpoints", || {
        let endpoints = kubectl(survivor, "get endpointslice kubernetes -o jsonpath={..addresses[0]}");
        endpoints.is_some_and(|endpoints| endpoints == "192.0.2.1 192.0.2.2 192.0.2.3")
    });
    kubectl(&labs[lost], "create configmap before").unwrap();
    wait_until("the account exists", || kubectl(survivor, "get serviceaccount default").is_some());
    let token = kubectl(&labs[lost], "create token default").unwrap();
    let ask = format!("--oauth2-bearer {} https://192.0.2.{}:6443/api", token.trim(), others[1] + 1);
    survivor.sh(&format!("curl -sf --cacert /etc/kubernetes/pki/ca.crt {ask}"));

    kill(&labs[lost], "etcd|kube-.*");
    site.switch.set(lost + 1, false);
    // A write that timed out may have happened.
    let write = format!("create configmap during || {KUBECTL} get configmap during");
    wait_until("a write succeeds", || kubectl(survivor, &write).is_some());
    wait_until("another controller manager leads", || leader(survivor).is_some_and(|next| next != lost));
    others.iter().for_each(|index| drop(labs[*index].sh("sed -i s/viewers/readers/ example/addons/view.yaml")));
    assert_eq!(addon_managers(&labs, &others), [leader(survivor).unwrap()]);
    kubectl(survivor, "get clusterrolebinding readers").unwrap();

    // Events and leases come and go.
    let keys = "ctl get /registry --prefix --keys-only --consistency s | grep -Ev '^$|/(events|masterleases|leases)/'";
    let before = ctl(survivor, keys);
    let former = members(survivor);
    labs[lost] = site.machine(lost + 1);
    let back = run_example(&labs[lost]).ok();
    assert_eq!([back.output("etcd", "cluster-id"), back.output("addons", "leader")], [cluster, false.into()]);
    let (now, itself) = (members(&labs[lost]), voter(&format!("master-{}", lost + 1), &back));
    assert!(now.lines().count() == 3 && now.contains(&itself) && !former.contains(&itself), "{former}\n{now}");
    let after = ctl(&labs[lost], keys);
    assert_eq!(before.lines().find(|key| !after.lines().any(|kept| kept == *key)), None);
    kubectl(&labs[lost], "get configmap before during").unwrap();
    run_example(&labs[lost]).unchanged();
}
