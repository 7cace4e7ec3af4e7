//! Downloads from nginx on loopback, beside curl and aria2.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};

use crate::measure::{Bench, Sample};
use crate::support::{Lab, Need, tools, wait_until};

pub const NEEDS: &[Need] = &[Need::Cluster, Need::Program("nginx"), Need::Program("aria2c"), Need::Program("openssl")];

/// nginx pauses after each chunk and not after the last, so a large chunk would let ranges off lightly.
const CONFIG: &str = "
daemon off; master_process off; pid nginx.pid; events {}
http {
  access_log off; sendfile on;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  server {
    listen 127.0.0.1:PORT; root www;
    location /limited/ { alias www/; limit_rate 25000000; sendfile_max_chunk 250000; }
  }
}";

struct Mirror {
    nginx: Child,
    port: u16,
    lab: Lab,
}

impl Mirror {
    fn start() -> Self {
        let lab = Lab::under("/dev/shm");
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        lab.write("nginx.conf", CONFIG.replace("PORT", &port.to_string()));
        let mut nginx = lab.command("nginx");
        let nginx =
            nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(lab.dir()).stdin(Stdio::null()).spawn().unwrap();
        let mirror = Self { nginx, port, lab };
        wait_until("nginx listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        mirror
    }

    /// Serves what a script prints.
    fn serve(&self, name: &str, script: &str) -> File {
        let hash = self.lab.sh(&format!("mkdir -p www; ({script}) | tee www/{name} | openssl sha256 -r | cut -c-64"));
        let path = self.lab.path(&format!("www/{name}"));
        let megabytes = (path.metadata().unwrap().len() as f64 / 1e6).round();
        File {
            url: format!("http://127.0.0.1:{}/{name}", self.port),
            path: path.display().to_string(),
            hash,
            megabytes,
        }
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        self.nginx.kill().and_then(|()| self.nginx.wait()).unwrap();
    }
}

#[derive(Clone)]
struct File {
    url: String,
    path: String,
    hash: String,
    megabytes: f64,
}

/// One piece of work, and the script that shows it was done.
struct Work<'a> {
    file: &'a File,
    parent: &'a str,
    check: String,
}

impl Work<'_> {
    fn lab(&self, urls: &str, keys: &str) -> Lab {
        let (lab, hash) = (Lab::under(self.parent), &self.file.hash);
        lab.write_plan(&format!(
            "steps: {{get: {{uses: download, with: {{urls: '{urls}', hash: '{hash}', to: out, {keys}}}}}}}"
        ));
        lab
    }

    fn run(&self, lab: &Lab) -> Sample {
        let sample = Sample::with_memory(&mut lab.run_command("plan.yaml"));
        lab.sh(&self.check);
        sample
    }

    fn ours(&self, keys: &str) -> Sample {
        self.run(&self.lab(&self.file.url, keys))
    }

    fn again(&self, keys: &str) -> Sample {
        let lab = self.lab(&self.file.url, keys);
        self.run(&lab);
        self.run(&lab)
    }

    fn peer(&self, script: &str) -> Sample {
        let (lab, File { url, hash, path, .. }) = (Lab::under(self.parent), self.file);
        let mut shell = lab.command("sh");
        let sample =
            Sample::with_memory(shell.args(["-ec", script]).envs([("URL", url), ("HASH", hash), ("FILE", path)]));
        lab.sh(&self.check);
        sample
    }
}

const CURL_SHA256SUM: &str = r#"curl -sfo out $URL; echo "$HASH  out" | sha256sum -c"#;
const CURL_PIPE: &str = "curl -sf $URL | tee out | openssl sha256 | grep $HASH";
const ARIA2: &str = "aria2c -q --no-conf --file-allocation=none --checksum=sha-256=$HASH -o out $URL";

fn copy_of<'a>(file: &'a File, parent: &'a str) -> Work<'a> {
    Work { file, parent, check: format!("cmp out {}", file.path) }
}

fn unpacking(bench: &Bench, title: &str, work: &Work<'_>) {
    let script = format!("{CURL_SHA256SUM}; mv out tgz; mkdir out; tar -xzf tgz -C out");
    bench.compare(
        title,
        5,
        &[
            ("bootwright", &|| work.ours("extract: true")),
            ("curl, sha256sum, then tar", &|| work.peer(&script)),
            ("bootwright, a second run", &|| work.again("extract: true")),
        ],
    );
}

pub fn bench(bench: &Bench) {
    let (mirror, bin) = (Mirror::start(), tools().join("bin").display().to_string());
    let (servers, huge) = match bench.smoke {
        true => (["etcd", "etcdctl"], "20M"),
        false => (["kube-apiserver", "kube-controller-manager kube-scheduler"], "1G"),
    };
    let file = mirror.serve("file", &format!("cat {bin}/{}", servers[0]));
    let archive = mirror.serve("archive", &format!("tar -cz -C {bin} {}", servers.join(" ")));
    for (parent, medium) in [("/dev/shm", "tmpfs"), ("/var/tmp", "disk")] {
        let work = copy_of(&file, parent);
        bench.compare(
            &format!("{} MB, verified, to {medium}", file.megabytes),
            11,
            &[
                ("bootwright", &|| work.ours("")),
                ("curl, then sha256sum", &|| work.peer(CURL_SHA256SUM)),
                ("curl, tee and openssl in a pipe", &|| work.peer(CURL_PIPE)),
                ("aria2", &|| work.peer(ARIA2)),
                ("curl, sha256sum, then sync", &|| work.peer(&format!("{CURL_SHA256SUM}; sync out ."))),
                ("bootwright, a second run", &|| work.again("")),
                ("floor: openssl sha256 alone", &|| work.peer("openssl sha256 $FILE; ln -s $FILE out")),
            ],
        );
        let work = Work {
            file: &archive,
            parent,
            check: format!("for f in {}; do cmp out/$f {bin}/$f; done", servers.join(" ")),
        };
        let title = format!("A tar.gz of {} MB, verified and unpacked, to {medium}", archive.megabytes);
        unpacking(bench, &title, &work);
    }

    let limited = File { url: file.url.replace("/file", "/limited/file"), ..file.clone() };
    let work = copy_of(&limited, "/dev/shm");
    bench.compare(
        &format!("{} MB at 25 MB/s a connection, to tmpfs", file.megabytes),
        5,
        &[
            ("bootwright", &|| work.ours("")),
            ("curl, not verified", &|| work.peer("curl -sfo out $URL")),
            ("aria2 with 8 connections", &|| work.peer(&format!("{ARIA2} -x8 -s8 -k1M"))),
        ],
    );

    let (count, tree) = (if bench.smoke { 100 } else { 20_000 }, mirror.lab.path("tree").display().to_string());
    for number in 0..count {
        let text: String = (0..number % 500).map(|line| format!("line {line} of file {number}\n")).collect();
        mirror.lab.write(&format!("tree/{}/{number}", number / 20), text);
    }
    let archive = mirror.serve("small", "tar -cz -C tree .");
    let work = Work { file: &archive, parent: "/dev/shm", check: format!("diff -r out {tree}") };
    unpacking(bench, &format!("A tar.gz of {count} small files, to tmpfs"), &work);

    let deaf = TcpListener::bind("127.0.0.1:0").unwrap();
    let urls = format!("http://{}/file,{}", deaf.local_addr().unwrap(), file.url);
    let work = copy_of(&file, "/dev/shm");
    bench.compare(
        "A first mirror that accepts and never answers",
        5,
        &[
            ("bootwright, with the good mirror alone", &|| work.ours("")),
            ("bootwright", &|| work.run(&work.lab(&urls, ""))),
        ],
    );

    let file = mirror.serve("huge", &format!("head -c {huge} /dev/urandom"));
    let work = copy_of(&file, "/dev/shm");
    bench.compare(
        &format!("{} MB, verified, to tmpfs", file.megabytes),
        3,
        &[("bootwright", &|| work.ours("")), ("curl, then sha256sum", &|| work.peer(CURL_SHA256SUM))],
    );
}
