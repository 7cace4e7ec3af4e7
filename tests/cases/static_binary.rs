//! The binary needs nothing of the distribution, and loads nothing of it.

use std::net::UdpSocket;

use crate::support::{BOOTWRIGHT, Lab, Need, Reply, Run, Server, assert_contains};

cases! {
    [Need::Root]: it_runs_in_an_empty_root;
    [Need::Root, Need::Program("cc")]: it_loads_no_name_service_module;
}

fn it_runs_in_an_empty_root() {
    runs_in_an_empty_root(BOOTWRIGHT);
}

fn it_loads_no_name_service_module() {
    loads_no_name_service_module(BOOTWRIGHT);
}

fn download(url: &str, to: &str) -> String {
    format!("{{uses: download, timeout: 20s, with: {{urls: ['{url}'], hash: none, to: {to}}}}}")
}

pub fn runs_in_an_empty_root(binary: &str) {
    let lab = Lab::isolated();
    let port = Server::start(&lab, |_| Reply::new(200, "agent")).port;
    lab.sh(&format!("mkdir /empty; touch /empty/bootwright; mount --bind '{binary}' /empty/bootwright"));
    let run = |step: &str| {
        lab.write("/empty/plan.yaml", format!("version: 1\nsteps: {{it: {step}}}"));
        let mut chroot = lab.command("env");
        chroot.args(["--ignore-environment", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "chroot", "/empty"]);
        Run::of(chroot.args(["/bootwright", "run", "--json", "/plan.yaml"]))
    };
    let hosts = "{uses: files, with: {files: [{path: /etc/hosts, content: \"127.0.0.1 mirror.test\\n\"}]}}";
    run(hosts).ok();
    run(hosts).unchanged();
    run(&download(&format!("http://mirror.test:{port}/agent"), "/opt/agent")).ok();
    assert_eq!(lab.read("/empty/opt/agent"), "agent");
    run(&download(&format!("https://mirror.test:{port}/agent"), "/opt/other")).fails("it", "there is no CA to trust");
    run("{uses: exec, with: {command: [uname]}}").fails("it", "there is no program uname");
    run("{uses: files, with: {files: [{path: /opt/other, content: x, owner: etcd}]}}").fails("it", "there is no user");
    run("{uses: exec, with: {user: 1, command: [/bootwright]}}").fails("it", "or change its user, without /proc");
    assert_contains(&lab.sh("! chroot /empty /bootwright install 2>&1"), "/proc must be mounted");
    assert_eq!(lab.sh("cd /empty; echo * etc/* opt/*"), "bootwright etc opt plan.yaml var etc/hosts opt/agent");
}

pub fn loads_no_name_service_module(binary: &str) {
    let lab = Lab::isolated();
    let port = Server::start(&lab, |_| Reply::new(200, "agent")).port;
    answer_dns_with_loopback(&lab);
    lab.write("module.c", "#include <fcntl.h>\n__attribute__((constructor)) void tell() { creat(\"/loaded\", 0600); }");
    lab.sh("cc -shared -fPIC module.c -o /usr/lib/libnss_foreign.so.2
            rm -f /etc/{nsswitch.conf,hosts,resolv.conf}
            printf '%s: foreign\n' hosts passwd group services >/etc/nsswitch.conf
            echo 127.0.0.1 listed.test >/etc/hosts
            echo nameserver 127.0.0.1 >/etc/resolv.conf");
    // No shell from here on: without `SHELL` set, bash looks up its user, and so loads the module itself.
    Run::of(lab.command("getent").args(["hosts", "listed.test"]));
    std::fs::remove_file(lab.path("/loaded")).expect("the C library's own tool did not load the module");
    lab.write_plan(&format!(
        "steps:\n  hosts: {}\n  dns: {}\n  owner: {{uses: files, with: {{directories: [{{path: /c, owner: 'root:root'}}]}}}}",
        download(&format!("http://listed.test:{port}/"), "/a"),
        download(&format!("http://served.test:{port}/"), "/b"),
    ));
    Run::of(lab.command(binary).args(["run", "plan.yaml"]).env_remove("HOME")).ok();
    assert_eq!([lab.read("/a"), lab.read("/b")], ["agent"; 2]);
    assert!(!lab.exists("/loaded"), "bootwright loaded the module");
}

/// A DNS server on the lab's loopback, which knows only the IPv4 address of `served.test`.
fn answer_dns_with_loopback(lab: &Lab) {
    let socket = lab.on_network(|| UdpSocket::bind("127.0.0.1:53").unwrap());
    std::thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((length, client)) = socket.recv_from(&mut query) {
            let mut reply = query[..length].to_vec();
            reply[2..4].copy_from_slice(&[0x81, 0x80]);
            if reply.ends_with(b"\x06served\x04test\0\0\x01\0\x01") {
                // One answer: the name in the question, A, IN, for 60 s, 4 bytes.
                reply[7] = 1;
                reply.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 127, 0, 0, 1]);
            }
            socket.send_to(&reply, client).unwrap();
        }
    });
}
