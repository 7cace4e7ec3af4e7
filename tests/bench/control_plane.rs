//! From nothing to a ready API server, and the same plan again.

use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use crate::measure::{Bench, Sample};
use crate::support::cluster::{self, SHORT_PLAN};
use crate::support::{BOOTWRIGHT, Lab, Run, repository, tools};

const POLL: Duration = Duration::from_millis(20);

/// The least that gives a ready API server: one key made beforehand, etcd without TLS, no other component.
const FLOOR_KEYS: &str = "
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out crt -subj /CN=floor
openssl pkey -in key -pubout -out pub
echo floor,floor,floor,system:masters >tokens";
const FLOOR_ETCD: &str = "bin/etcd --data-dir=data --heartbeat-interval=10 --election-timeout=100";
const FLOOR_APISERVER: &str = "GOGC=400 bin/kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
    --tls-cert-file=crt --tls-private-key-file=key --authorization-mode=Node,RBAC --token-auth-file=tokens \
    --service-account-issuer=https://floor --service-account-key-file=pub --service-account-signing-key-file=key \
    --advertise-address=127.0.0.1 --endpoint-reconciler-type=none";

/// Polls from this process, on the lab's network: starting a curl each time would slow what it waits for.
fn await_answer(lab: &Lab, url: &str) {
    lab.on_network(|| {
        #[allow(deprecated, reason = "it is the provider that the host has")]
        rustls::crypto::ring::default_provider().install_default().ok();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build().unwrap();
        let start = Instant::now();
        while !runtime.block_on(async { client.get(url).send().await }).is_ok_and(|reply| reply.status() == 200) {
            assert!(start.elapsed() < Duration::from_secs(120), "{url} never answered");
            std::thread::sleep(POLL);
        }
    });
}

fn until_ready(lab: &Lab, start: Instant) -> Sample {
    await_answer(lab, "https://127.0.0.1:6443/readyz");
    Sample { time: start.elapsed(), peak_kib: None }
}

/// Starts the floor's two programs, and once the API server is ready has `finish` say how long it all took.
pub fn await_floor(lab: Lab, finish: impl FnOnce(&Lab, Instant) -> Sample) -> Sample {
    lab.sh(FLOOR_KEYS);
    let spawn =
        |line: &str| -> Child { lab.command("env").args(line.split(' ')).stderr(Stdio::null()).spawn().unwrap() };
    let start = Instant::now();
    let mut etcd = spawn(FLOOR_ETCD);
    await_answer(&lab, "http://127.0.0.1:2379/health");
    let mut apiserver = spawn(FLOOR_APISERVER);
    until_ready(&lab, start);
    let sample = finish(&lab, start);
    drop(lab);
    etcd.wait().and(apiserver.wait()).unwrap();
    sample
}

fn floor() -> Sample {
    await_floor(cluster::lab(), |_, start| Sample { time: start.elapsed(), peak_kib: None })
}

fn short_plan() -> Lab {
    let lab = cluster::lab();
    lab.write_plan(SHORT_PLAN);
    lab
}

fn to_the_api_server() -> Sample {
    let lab = short_plan();
    let start = Instant::now();
    let run = lab.run_command("plan.yaml").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let sample = until_ready(&lab, start);
    Run::from(run.wait_with_output().unwrap()).ok();
    sample
}

pub fn example(lab: &Lab) -> std::process::Command {
    let mut command = lab.run_command(repository().join("examples/control-plane/plan.yaml"));
    for pair in cluster::tarball_vars(tools().to_str().unwrap()) {
        command.args(["--var", &pair]);
    }
    command
}

pub fn bench(bench: &Bench) {
    let whole = || Sample::of(&mut short_plan().run_command("plan.yaml"));
    bench.compare(
        "From nothing to a control plane",
        5,
        &[
            ("floor: to a ready API server", &floor),
            ("three steps: to a ready API server", &to_the_api_server),
            ("three steps: to the end of the run", &whole),
        ],
    );

    let (short, full) = (short_plan(), cluster::lab());
    short.run_again(&[]).ok();
    Run::of(&mut example(&full)).ok();
    let again = |mut command| {
        let start = Instant::now();
        let run = Run::of(&mut command);
        let time = start.elapsed();
        run.unchanged();
        Sample { time, peak_kib: None }
    };
    bench.compare(
        "The same plan again",
        21,
        &[("three steps", &|| again(short.run_command("plan.yaml"))), ("the example", &|| again(example(&full)))],
    );
    drop((short, full));

    let (lab, plan) = (Lab::new(), repository().join("examples/control-plane/plan.yaml"));
    let check = || Sample::with_memory(lab.command(BOOTWRIGHT).arg("check").arg(&plan));
    bench.compare("Checking the example", 21, &[("check", &check)]);
}
