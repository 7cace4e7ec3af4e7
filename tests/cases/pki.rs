//! The `pki` step, judged by OpenSSL.

use std::process::Stdio;
use std::time::Duration;

use crate::support::cluster::digest;
use crate::support::{Lab, Need, Run, assert_contains};

cases! {
    [Need::Program("openssl")]:
        makes_kubeadms_layout_and_then_changes_nothing,
        renews_only_what_lacks_a_name_or_nears_its_end,
        finishes_what_a_killed_run_left,
        never_replaces_a_ca_or_the_service_account_key,
        a_given_rsa_ca_signs_and_none_is_made,
        pem_files_work_however_they_were_saved,
        p384_keys_are_used_and_kept,
        kubelet_client_loses_admin_group_and_gets_new_key,
        sa_pub_gains_missing_public_key,
        changed_dir_makes_no_second_ca,
        wrong_settings_are_refused;
    [Need::Program("openssl"), Need::Program("faketime")]:
        certificates_issued_under_wrong_clock_are_corrected,
        expired_ca_is_not_reissued;
}

const PAIRS: [(&str, &str, &str); 7] = [
    ("apiserver", "ca", "sslserver"),
    ("apiserver-kubelet-client", "ca", "sslclient"),
    ("front-proxy-client", "front-proxy-ca", "sslclient"),
    ("apiserver-etcd-client", "etcd/ca", "sslclient"),
    ("etcd/server", "etcd/ca", "sslserver"),
    ("etcd/peer", "etcd/ca", "sslclient"),
    ("etcd/healthcheck-client", "etcd/ca", "sslclient"),
];
const KUBECONFIGS: [&str; 5] = ["admin", "super-admin", "controller-manager", "scheduler", "kubelet"];

fn run(lab: &Lab, keys: &str) -> Run {
    lab.run(&format!("steps: {{pki: {{uses: pki, with: {{dir: k8s, {keys}}}}}}}"))
}

/// A shell command that prints one PEM text of a kubeconfig.
fn embedded(kubeconfig: &str, field: &str) -> String {
    format!("awk '/{field}-data:/ {{print $2}}' $DIR/k8s/{kubeconfig}.conf | base64 -d")
}

fn verify(lab: &Lab) {
    let mut script = "cd k8s/pki; openssl pkey -in sa.key -pubout | cmp - sa.pub\n".to_owned();
    for (pair, ca, purpose) in PAIRS {
        script += &format!(
            "openssl verify -x509_strict -purpose {purpose} -CAfile {ca}.crt {pair}.crt
             openssl x509 -in {pair}.crt -noout -pubkey | cmp - <(openssl pkey -in {pair}.key -pubout)\n"
        );
    }
    for name in KUBECONFIGS {
        let [ca, certificate, key] =
            ["authority", "client-certificate", "client-key"].map(|field| embedded(name, field));
        script += &format!(
            "{ca} | cmp - ca.crt; {certificate} | openssl verify -purpose sslclient -CAfile ca.crt
             {certificate} | openssl x509 -noout -pubkey | cmp - <({key} | openssl pkey -pubout)\n"
        );
    }
    lab.sh(&script);
}

/// The files whose lines differ between two digests.
fn changed(before: &str, after: &str) -> Vec<String> {
    let lines = after.lines().filter(|line| !before.contains(line));
    let mut files: Vec<String> = lines.map(|line| line.split_once("k8s/").unwrap().1.into()).collect();
    files.sort();
    files
}

fn makes_kubeadms_layout_and_then_changes_nothing() {
    let lab = Lab::new();
    let first = run(&lab, "names: [API.example, 192.0.2.7], node-name: m1").ok();
    assert_eq!(first.output("pki", "kubeconfig"), lab.fill("$DIR/k8s/admin.conf"));
    verify(&lab);
    let server = lab.sh("openssl x509 -in k8s/pki/apiserver.crt -noout -text");
    for part in ["P-256", "DNS:api.example", "DNS:m1", "DNS:kubernetes.default.svc", ":192.0.2.7", ":10.96.0.1"] {
        assert_contains(&server, part);
    }
    let subject = |name| {
        lab.sh(&format!("{} | openssl x509 -noout -subject -nameopt compat", embedded(name, "client-certificate")))
    };
    assert_eq!(subject("admin"), "subject=/O=kubeadm:cluster-admins/CN=kubernetes-admin");
    assert_eq!(subject("kubelet"), "subject=/O=system:nodes/CN=system:node:m1");
    assert_eq!(lab.sh("find k8s -type f \\( -name '*.key' -o -name '*.conf' \\) -printf '%m\\n' | uniq -c"), "16 600");
    assert_eq!(lab.mode("k8s/pki/ca.crt"), 0o644);
    let before = digest(&lab, "k8s");
    lab.run_again(&[]).unchanged();
    assert_eq!(digest(&lab, "k8s"), before);

    let leak = lab.run(
        "steps:
  pki: {uses: pki, with: {dir: k8s, node-name: m1}}
  leak: {uses: exec, needs: [pki], with: {command: [sh, -c, 'cat $DIR/k8s/pki/ca.key; exit 1']}}",
    );
    let leak = leak.fails("leak", "***");
    let key = lab.read("k8s/pki/ca.key");
    assert!(!(leak.stdout + &leak.stderr).contains(key.lines().nth(1).unwrap()));
}

fn renews_only_what_lacks_a_name_or_nears_its_end() {
    let lab = Lab::new();
    run(&lab, "validity: 10d, names: [old.example]").ok();
    lab.sh("sed -i 's/^    cluster: kubernetes/&\\n    namespace: mine/' k8s/admin.conf");
    let before = digest(&lab, "k8s");
    assert_contains(&run(&lab, "validity: 10d, names: [new.example]").ok().stderr, "lacks the name new.example");
    let named = digest(&lab, "k8s");
    assert_eq!(changed(&before, &named), ["pki/apiserver.crt", "pki/etcd/peer.crt", "pki/etcd/server.crt"]);
    lab.sh("cd k8s/pki; for name in old new; do openssl verify -CAfile ca.crt -verify_hostname $name.example apiserver.crt; done");

    run(&lab, "").ok();
    let renewed = changed(&named, &digest(&lab, "k8s"));
    assert_eq!(renewed.len(), PAIRS.len() + KUBECONFIGS.len(), "{renewed:?}");
    assert!(!renewed.iter().any(|file| file.ends_with(".key") || file.ends_with("ca.crt")), "{renewed:?}");
    lab.sh("openssl x509 -in k8s/pki/apiserver.crt -checkend $((360 * 86400))");
    assert_contains(&lab.read("k8s/admin.conf"), "namespace: mine");
    verify(&lab);
    lab.run_again(&[]).unchanged();
}

fn finishes_what_a_killed_run_left() {
    let lab = Lab::new();
    run(&lab, "").ok();
    // Keys are written first, and then the rest; each batch may be cut anywhere.
    for loss in [
        "rm pki/ca.crt pki/etcd/peer.crt pki/sa.pub admin.conf",
        "rm *.conf pki/*.crt pki/etcd/*.crt pki/sa.* pki/etcd/ca.key pki/apiserver.key",
        "cp pki/front-proxy-client.key pki/apiserver.key; : >scheduler.conf; : >pki/etcd/server.crt",
    ] {
        let key = lab.read("k8s/pki/ca.key");
        lab.sh(&format!("cd k8s; {loss}"));
        lab.run_again(&[]).ok();
        verify(&lab);
        assert_eq!(lab.read("k8s/pki/ca.key"), key);
    }
    for first_sign in ["k8s/pki", "k8s/pki/ca.key", "k8s/pki/ca.crt"] {
        lab.sh("rm -r k8s");
        let mut child = lab.run_command("plan.yaml").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        while !lab.exists(first_sign) && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_micros(50));
        }
        child.kill().unwrap();
        child.wait().unwrap();
        lab.run_again(&[]).ok();
        verify(&lab);
    }
}

fn never_replaces_a_ca_or_the_service_account_key() {
    let lab = Lab::new();
    run(&lab, "").ok();
    lab.sh("mv k8s whole");
    for (damage, reason) in [
        ("rm etcd/ca.crt etcd/ca.key", "shows that there was one"),
        ("echo junk >ca.crt", "ca.crt cannot be used, and is never replaced"),
        ("cp sa.key ca.key", "does not match ca.key"),
        ("rm ca.key apiserver.crt", "ca.key is missing"),
        ("rm sa.key", "would void every service account token"),
    ] {
        lab.sh(&format!("rm -rf k8s; cp -a whole k8s; cd k8s/pki; {damage}"));
        let before = digest(&lab, "k8s");
        lab.run_again(&[]).fails("pki", reason);
        assert_eq!(digest(&lab, "k8s"), before);
    }
    lab.sh("rm -r k8s; cp -a whole k8s; rm k8s/pki/ca.key");
    lab.run_again(&[]).unchanged();
}

fn a_given_rsa_ca_signs_and_none_is_made() {
    let lab = Lab::new();
    lab.sh("mkdir -p given/etcd; cd given
         authority() { openssl req -x509 -key $1.key -out $1.crt -days 999 -subj /CN=$2 -addext keyUsage=keyCertSign; }
         openssl genrsa -traditional -out ca.key 2048; authority ca kubernetes
         openssl genrsa -out etcd/ca.key 2048; authority etcd/ca etcd-ca
         openssl ecparam -name prime256v1 -genkey -out front-proxy-ca.key; authority front-proxy-ca front-proxy-ca
         sed -i 's/$/\\r/' etcd/ca.crt etcd/ca.key
         mv front-proxy-ca.crt ..");
    run(&lab, "ca: given").fails("pki", "front-proxy-ca.crt is missing. With `ca`, no CA is made");
    lab.sh("mv front-proxy-ca.crt given");
    lab.run_again(&[]).fails("pki", "given/sa.key is missing");
    assert!(!lab.exists("k8s"));
    lab.sh("openssl genrsa -out given/sa.key 2048");
    lab.run_again(&[]).ok();
    verify(&lab);
    lab.sh("cd given; for file in $(find . -type f); do cmp $file ../k8s/pki/$file; done");
    lab.run_again(&[]).unchanged();

    let sign_again = |pair: &str, ca: &str, how: &str| resign_leaf(&lab, pair, ca, "", &format!("-days 99 {how}"));
    sign_again("apiserver", "ca", "-sha384");
    sign_again("etcd/peer", "etcd/ca", "-sha512");
    sign_again("front-proxy-client", "front-proxy-ca", "-sha384");
    lab.run_again(&[]).unchanged();
    sign_again("apiserver", "ca", "-sha1");
    assert_contains(&lab.run_again(&[]).ok().stderr, "apiserver.crt: its signature is not ECDSA or PKCS #1 RSA over");

    lab.sh("rm -r k8s");
    run(&lab, "").ok();
    let own = digest(&lab, "k8s");
    run(&lab, "ca: given").fails("pki", "that `ca` gives, and is never replaced");
    assert_eq!(digest(&lab, "k8s"), own);
}

fn pem_files_work_however_they_were_saved() {
    let lab = Lab::new();
    run(&lab, "").ok();
    lab.sh("mv k8s whole");
    let save_as = |edit: &str, directory: &str| {
        lab.sh(&format!(
            "rm -rf k8s 'mes clés'; cp -a whole '{directory}'; cd '{directory}/pki'
             for file in *.* etcd/*; do {edit} $file; done"
        ))
    };
    // Go and OpenSSL take a block only at the start of a line.
    let assert_usable = || {
        let text = "find . -type f -exec grep -h -e -----BEGIN {} + | grep -c ^-----BEGIN";
        assert_eq!(lab.sh(&format!("cd k8s/pki; {text}")), "22");
        for name in ["ca.crt", "ca.key", "etcd/ca.crt", "sa.key", "sa.pub"] {
            let content = |directory| lab.read(&format!("{directory}/pki/{name}")).replace(char::is_whitespace, "");
            assert!(content("k8s").ends_with(&content("whole")), "{name}");
        }
        assert_eq!(lab.mode("k8s/pki/ca.key"), 0o600);
        lab.sh("cd k8s/pki; openssl verify -CAfile ca.crt apiserver.crt");
    };
    for edit in [
        "sed -i 's/$/\\r/'",
        "sed -i '1s/^/\\xef\\xbb\\xbf/'",
        "truncate --size -1",
        "sed -i 's/$/  /'",
        "sed -i 's/^/    /'",
        "sed -i '1i Bag Attributes'",
    ] {
        for (directory, keys) in [("mes clés", "ca: mes clés/pki"), ("k8s", "")] {
            save_as(edit, directory);
            let log = run(&lab, keys).ok().stderr;
            assert!(!log.contains("renewing"), "{edit}: {log}");
            assert_usable();
        }
        lab.run_again(&[]).unchanged();
    }
    for (edit, reason) in [
        ("iconv -t UTF-16 -o $file", "ca.key is not UTF-8 text"),
        ("truncate --size 1025K", "ca.key has 1049600 bytes, and the limit is 1 MiB"),
    ] {
        save_as(edit, "mes clés");
        run(&lab, "ca: mes clés/pki").fails("pki", reason);
        assert!(!lab.exists("k8s"));
    }
}

fn wrong_settings_are_refused() {
    let lab = Lab::new();
    run(&lab, "names: ['https://api.example']").refused("neither a DNS name nor an IP address");
    for text in ["\"a\\nb\"", "\"a'b\"", "'$a'", "'a,b'", "'a%b'"] {
        run(&lab, &format!("node-name: {text}")).refused("neither a DNS name nor an IP address");
        run(&lab, &format!("server: {}", text.replacen('a', "https://a", 1).replace('b', "b:1")))
            .refused("is not https://HOST:PORT");
    }
    run(&lab, "validity: 1d, renew-before: 2d").refused("must be shorter than `validity`");
    run(&lab, "server: 'http://127.0.0.1:8080'").refused("must be an https:// URL");
    assert!(!lab.exists("k8s"));
}

/// Signs a certificate again with OpenSSL. `prefix` goes before the command that signs.
fn resign_leaf(lab: &Lab, name: &str, ca: &str, prefix: &str, options: &str) {
    lab.sh(&format!(
        "cd k8s/pki; openssl x509 -x509toreq -copy_extensions copy -in {name}.crt -key {name}.key |
         {prefix} openssl x509 -req -copy_extensions copy -CA {ca}.crt -CAkey {ca}.key {options} -out $DIR/signed
         mv $DIR/signed {name}.crt"
    ));
}

fn resign_ca(lab: &Lab, start_time: &str, days: u32) {
    lab.sh(&format!(
        "cd k8s/pki; faketime '{start_time}' openssl x509 -in ca.crt -key ca.key -days {days} -out $DIR/signed
         mv $DIR/signed ca.crt"
    ));
}

fn p384_keys_are_used_and_kept() {
    let lab = Lab::new();
    lab.sh("mkdir -p k8s/pki; cd k8s/pki
         openssl ecparam -name secp384r1 -genkey -out ca.key
         openssl req -x509 -sha384 -key ca.key -out ca.crt -days 999 -subj /CN=kubernetes -addext keyUsage=keyCertSign
         for name in sa apiserver; do openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384 -out $name.key; done");
    let before = digest(&lab, "k8s");
    run(&lab, "").ok();
    verify(&lab);
    let after = digest(&lab, "k8s");
    assert!(before.lines().all(|line| after.contains(line)), "{before}\n{after}");
    lab.run_again(&[]).unchanged();
}

fn kubelet_client_loses_admin_group_and_gets_new_key() {
    let lab = Lab::new();
    run(&lab, "").ok();
    let get_subject =
        || lab.sh("openssl x509 -in k8s/pki/apiserver-kubelet-client.crt -noout -subject -nameopt compat");
    assert_eq!(get_subject(), "subject=/CN=kube-apiserver-kubelet-client");
    // As version 0.1.0 and kubeadm before 1.34.8 issued it.
    let subject = "-subj /O=kubeadm:cluster-admins/CN=kube-apiserver-kubelet-client";
    resign_leaf(&lab, "apiserver-kubelet-client", "ca", "", &format!("-days 300 {subject}"));

    // With an external CA it cannot be reissued, and still works.
    lab.sh("mv k8s/pki/ca.key .");
    lab.run_again(&[]).unchanged();
    lab.sh("mv ca.key k8s/pki");
    let before = digest(&lab, "k8s");
    assert_contains(&lab.run_again(&[]).ok().stderr, "it has the group kubeadm:cluster-admins");
    assert_eq!(get_subject(), "subject=/CN=kube-apiserver-kubelet-client");
    let expected = ["pki/apiserver-kubelet-client.crt", "pki/apiserver-kubelet-client.key"];
    assert_eq!(changed(&before, &digest(&lab, "k8s")), expected);
    verify(&lab);
}

fn sa_pub_gains_missing_public_key() {
    let lab = Lab::new();
    run(&lab, "").ok();
    let retired_key = lab.read("k8s/pki/sa.pub");
    let current_key =
        lab.sh("cd k8s/pki; openssl ecparam -name prime256v1 -genkey -out sa.key; openssl pkey -in sa.key -pubout");
    lab.run_again(&[]).ok();
    assert_eq!(lab.read("k8s/pki/sa.pub"), format!("{retired_key}{current_key}\n"));
    lab.run_again(&[]).unchanged();
}

fn changed_dir_makes_no_second_ca() {
    let lab = Lab::new();
    lab.run("steps: {pki: {uses: pki, with: {dir: old}}}").ok();
    run(&lab, "").fails("pki", &lab.fill("set `ca: $DIR/old/pki`"));
    assert!(!lab.exists("k8s"));
    run(&lab, "ca: old/pki").ok();
    assert_eq!(lab.read("k8s/pki/ca.crt"), lab.read("old/pki/ca.crt"));
}

fn certificates_issued_under_wrong_clock_are_corrected() {
    let lab = Lab::new();
    run(&lab, "").ok();
    let get_keys = || lab.sh("cat k8s/pki/*.key k8s/pki/etcd/*.key");
    let keys = get_keys();
    lab.sh("cp k8s/pki/apiserver.crt issued-earlier.crt");
    for time in ["1970-01-02", "+20 years"] {
        resign_ca(&lab, time, 3650);
        resign_leaf(&lab, "apiserver", "ca", &format!("faketime '{time}'"), "-days 365");
        lab.sh("cd k8s/pki; if openssl verify -CAfile ca.crt apiserver.crt; then exit 1; fi");
        assert_contains(&lab.run_again(&[]).ok().stderr, "reissuing it with the same key");
        verify(&lab);
        lab.sh("openssl verify -CAfile k8s/pki/ca.crt issued-earlier.crt");
        lab.sh("if openssl x509 -in k8s/pki/apiserver.crt -checkend $((366 * 86400)); then exit 1; fi");
        assert_eq!(get_keys(), keys);
        lab.run_again(&[]).unchanged();
    }
}

/// The clock may be ahead, and a CA that is reissued then would be invalid at the true time.
fn expired_ca_is_not_reissued() {
    let lab = Lab::new();
    run(&lab, "").ok();
    resign_ca(&lab, "2 days ago", 1);
    let before = digest(&lab, "k8s");
    lab.run_again(&[]).fails("pki", "check the clock, or renew it with the same key");
    assert_eq!(digest(&lab, "k8s"), before);
}
