//! `bootwright import kops`: its plans against the scripts that they replace, and what it refuses.

use super::nodeup::{STAND_IN, mirror};
use crate::support::packing::{archive, base64, gzip};
use crate::support::{BOOTWRIGHT, Lab, Need, Reply, Run, Server, assert_contains, sha256, shared};

const CURL: Need = Need::Program("curl");

cases! {
    []:
        the_plan_is_short,
        one_script_of_several_is_picked_by_name,
        a_command_added_on_any_line_is_refused_with_that_line,
        a_changed_function_is_refused_with_its_line,
        what_a_plan_cannot_say_is_refused_with_its_line,
        edits_that_a_plan_can_say_are_carried_over,
        object_store_downloads_are_read,
        a_mime_part_is_never_dropped,
        a_script_cut_anywhere_is_refused,
        a_plan_that_cannot_be_written_is_an_error;
    [Need::Shared]:
        a_command_added_to_an_original_is_refused_with_its_line_in_the_file;
    [Need::Root]:
        other_scripts_of_an_archive_run_once_in_order_of_name;
    [Need::Root, CURL, Need::Program("sysctl")]:
        todays_script_and_its_plan_agree,
        the_oldest_script_and_its_plan_agree,
        the_proxy_blocks_and_their_plans_agree;
    [Need::Root, CURL, Need::Program("xz")]:
        the_xz_script_and_its_plan_agree,
        script_that_hashes_archive_agrees_with_its_plan;
    [Need::Root, CURL, Need::Shared]:
        the_four_originals_and_their_plans_agree;
}

pub const CURRENT: &str = include_str!("../fixtures/kops/current.txt");
pub const COMPRESSED: &str = include_str!("../fixtures/kops/compressed.txt");
const FLAT: &str = include_str!("../fixtures/kops/flat.txt");
const PROXY_BLOCKS: [&str; 2] =
    [include_str!("../fixtures/kops/proxy.txt"), include_str!("../fixtures/kops/proxy-old.txt")];

fn fill(script: &str, mirror: &str) -> String {
    script.replace("@MIRROR@", mirror).replace("@PROXY@", mirror).replace("@HASH@", &sha256(STAND_IN))
}

/// For scripts that are only read.
pub fn inert(script: &str) -> String {
    fill(script, "http://127.0.0.1:1")
}

#[track_caller]
pub fn edit(script: &str, old: &str, new: &str) -> String {
    assert_contains(script, old);
    script.replacen(old, new, 1)
}

/// Today's script, with `fetch` getting `URL.xz`.
fn with_xz(fetch: &str) -> String {
    let (before, after) =
        (CURRENT.split_once("# one mirror").unwrap().0, CURRENT.split_once("# end of one mirror").unwrap().1);
    format!(
        "{before}{fetch}; then rm -f $file.xz
        elif ! xz -d $file.xz; then rm -f $file $file.xz
        elif ! validate-hash $file $hash; then rm -f $file; else return 0; fi{after}"
    )
}

pub fn gzipped_conf(name: &str, text: impl AsRef<[u8]>) -> String {
    format!("echo \"{}\" | base64 -d | gzip -d > conf/{name}\n", base64(gzip(text)))
}

pub fn as_yaml(name: &str, script: &str) -> String {
    format!("{name}: |\n{}", script.lines().map(|line| format!("  {line}\n")).collect::<String>())
}

pub fn import(lab: &Lab, input: impl AsRef<[u8]>, arguments: &[&str]) -> Run {
    lab.write("user-data", input);
    lab.bootwright(&[&["import", "kops", "user-data"], arguments].concat())
}

/// The refusal names the first line that holds `culprit`, and no plan is printed.
#[track_caller]
pub fn assert_refused(lab: &Lab, input: &str, culprit: &str, reason: &str) {
    let line = input.lines().position(|line| line.contains(culprit)).unwrap() + 1;
    let run = import(lab, input, &[]).refused(&format!("user-data:{line}: ")).refused(reason);
    assert_eq!(run.stdout, "");
}

/// Runs a script under bash and its plan under bootwright, each on a machine of its own that `prepare` has set
/// up, and compares what they leave. Gives bootwright's machine.
#[track_caller]
fn assert_agree(prepare: impl Fn(&Lab) -> String) -> Lab {
    let by_plan = Lab::isolated();
    let [by_bash, by_plan_left] = [(&Lab::isolated(), false), (&by_plan, true)].map(|(lab, is_plan)| {
        lab.sh(": > /etc/machine-id; : > /etc/environment; mkdir -p /etc/systemd; echo [Manager] > /etc/systemd/system.conf");
        let script = prepare(lab);
        if is_plan {
            lab.write("plan.yaml", import(lab, &script, &[]).ok().stdout);
            lab.run_again(&[]).ok();
            lab.run_again(&[]).unchanged();
        } else {
            lab.write("user-data", &script);
            let path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
            lab.sh(&format!("umask 022; timeout 50 env -i HOME=/root PATH={path} bash user-data"));
        }
        // The script leaves its copy of the sidecar behind.
        let left = lab.sh(
            r"for tree in /opt/kops /var/lib/toolbox /var/cache/kubernetes-install; do
                test ! -e $tree || find $tree ! -name nodeup.sha256 -printf '%p %y %m %u:%g\n' -type f -exec sha256sum {} \;
              done | sort
              wc -c /etc/machine-id
              cat /run/nodeup.call /run/nodeup.count /proc/sys/net/ipv4/tcp_rmem /etc/environment /etc/systemd/system.conf",
        );
        let port = script.split("127.0.0.1:").nth(1).unwrap().split(|c: char| !c.is_ascii_digit()).next().unwrap();
        left.replace(&format!(":{port}"), ":PORT")
    });
    assert_contains(&by_bash, "nodeup f 755");
    assert_contains(&by_bash, "kube_env.yaml f 644");
    assert!(by_bash == by_plan_left, "bash left:\n{by_bash}\n\nthe plan left:\n{by_plan_left}");
    by_plan
}

fn original() -> String {
    std::fs::read_to_string(shared().join("originals/kops-user-data.yaml")).unwrap()
}

fn the_four_originals_and_their_plans_agree() {
    let original = original();
    let names: Vec<&str> = original.lines().filter_map(|line| line.strip_suffix(": |")).collect();
    assert_eq!(names.len(), 4);
    for name in names {
        assert_agree(|lab| {
            let url = mirror(lab).url("");
            let local = original.lines().map(|line| match line.split_once('=') {
                Some(("  NODEUP_URL", _)) => format!("  NODEUP_URL={url}/missing,{url}/nodeup\n"),
                Some(("  NODEUP_HASH", _)) => format!("  NODEUP_HASH={}\n", sha256(STAND_IN)),
                _ => format!("{line}\n"),
            });
            let local: String = local.collect();
            let block = local.split_once(&format!("{name}: |\n")).unwrap().1.lines();
            let block = block.map_while(|line| line.strip_prefix("  ").or(line.is_empty().then_some("")));
            let script: String = block.map(|line| format!("{line}\n")).collect();
            assert_eq!(import(lab, &local, &["--name", name]).ok().stdout, import(lab, &script, &[]).ok().stdout);
            script
        });
    }
}

fn todays_script_and_its_plan_agree() {
    let conf = [
        "cat > conf/odd.yaml << 'E'\n${{ secrets.x }} $${{ `id` \\\n---\n\ta: [\n# b\nE \n\n\nE\n".into(),
        "cat << \"E\" > conf/crlf\na: 1\r\n  \r\nE\r\nE\ncat > conf/empty << E\nE\n".into(),
        gzipped_conf("kube_env.yaml", "  indented: é\u{85}\u{feff}\0\n\nno line end"),
        gzipped_conf("null", "~"),
        r#"export DASH='-n %s 100% $$ $${{ a }} $$${{ ${{{ é' QUOTES="a'b\"c: #d"; export NO=no"#.to_owned() + "\n",
    ];
    for setup in ["true", "mkdir /var/lib/toolbox"] {
        assert_agree(|lab| {
            lab.sh(setup);
            fill(&edit(CURRENT, "# more conf\n", &conf.concat()), &mirror(lab).url(""))
        });
    }
}

fn the_oldest_script_and_its_plan_agree() {
    for setup in ["true", "mkdir /var/lib/toolbox"] {
        assert_agree(|lab| {
            lab.sh(setup);
            fill(&edit(FLAT, "--v=8", "--v=2 '--cache=/é;b'"), &mirror(lab).url(""))
        });
    }
}

fn the_xz_script_and_its_plan_agree() {
    assert_agree(|lab| {
        lab.write("nodeup", STAND_IN);
        lab.sh("xz nodeup");
        let xz = std::fs::read(lab.path("nodeup.xz")).unwrap();
        let server =
            Server::start(lab, move |request| Reply::new(if request.path == "/nodeup.xz" { 200 } else { 404 }, &*xz));
        fill(&with_xz("if ! curl -f -Lo $file.xz $url.xz"), &server.url(""))
    });
}

fn script_that_hashes_archive_agrees_with_its_plan() {
    assert_agree(|lab| {
        lab.write("nodeup", STAND_IN);
        lab.sh("xz nodeup");
        let xz = std::fs::read(lab.path("nodeup.xz")).unwrap();
        let script = COMPRESSED.replace("@HASH@", &sha256(&xz));
        let server =
            Server::start(lab, move |request| Reply::new(if request.path == "/nodeup.xz" { 200 } else { 404 }, &*xz));
        fill(&script, &server.url(""))
    });
}

fn the_proxy_blocks_and_their_plans_agree() {
    for block in PROXY_BLOCKS {
        let lab = assert_agree(|lab| {
            lab.sh("ln -s /bin/true /usr/local/sbin/systemctl; mkdir -p /etc/apt/apt.conf.d");
            // Nothing listens there, so only the proxy can answer.
            fill(
                &edit(CURRENT, "# proxy block\n", block).replace("@MIRROR@", "http://localhost:1"),
                &mirror(lab).url(""),
            )
        });
        assert_contains(&lab.read("/etc/apt/apt.conf.d/30proxy"), "Acquire::http::Proxy \"http://127.0.0.1:");
    }
}

fn the_plan_is_short() {
    let plan = "\
version: 1
steps:
  nodeup:
    uses: nodeup
    with:
      urls:
        - http://127.0.0.1:1/nodeup
      hash: sidecar
      machine-id: false
      layout: flat
      conf:
        ig_spec.yaml: |
          taints: null
        kube_env.yaml: |
          ClusterName: old.example.com
    timeout: 30m
";
    let run = import(&Lab::new(), inert(FLAT), &[]).ok();
    assert_eq!((&*run.stdout, &*run.stderr), (plan, ""));
}

fn one_script_of_several_is_picked_by_name() {
    let lab = Lab::new();
    let several = ["nodes", "nodes-gpu", "master"]
        .map(|name| as_yaml(name, &inert(CURRENT).replace("blue.", &format!("{name}."))));
    let pick = |arguments: &[&str]| import(&lab, several.concat(), arguments);
    assert_contains(&pick(&["--name", "nodes"]).ok().stdout, "ClusterName: nodes.example.com");
    assert_contains(&pick(&["--name", "gpu"]).ok().stdout, "ClusterName: nodes-gpu.example.com");
    pick(&[]).refused("it holds 3 scripts").refused("nodes-gpu\n    master");
    pick(&["--name", "node"]).refused("2 scripts' names hold `node`");
    pick(&["--name", "bastion"]).refused("no script's name holds `bastion`");
    import(&lab, inert(CURRENT), &["--name", "nodes"]).refused("leave out --name");
}

/// Tries it after each line but those of conf files, which are told by where they start and end.
fn assert_no_line_hides_a_command(text: &str, lines: std::ops::Range<usize>, arguments: &[&str]) {
    let lab = Lab::new();
    let all: Vec<&str> = text.lines().collect();
    let commands = ["touch /run/mine", "echo \"== Downloading $(touch /run/mine)\"", "echo Downloaded > /run/mine"];
    let (mut delimiter, mut is_in_array) = (None, false);
    for (index, command) in lines.zip(commands.into_iter().cycle()) {
        match all[index].split_once("<< ") {
            Some((_, word)) if all[index].contains("cat ") => delimiter = Some(word.trim_matches('\'')),
            _ => delimiter = delimiter.filter(|word| *word != all[index].trim()),
        }
        // A line in an array is data, and is refused where it is run.
        is_in_array = all[index].ends_with("=(") || is_in_array && all[index].trim() != ")";
        if delimiter.is_none() && !is_in_array {
            let edited = format!("{}\n  {command}\n{}\n", all[..=index].join("\n"), all[index + 1..].join("\n"));
            import(&lab, edited, arguments).refused(&format!("user-data:{}: ", index + 2)).refused(command);
        }
    }
}

fn a_command_added_on_any_line_is_refused_with_that_line() {
    for script in [FLAT.into(), edit(CURRENT, "# proxy block\n", PROXY_BLOCKS[1])] {
        assert_no_line_hides_a_command(&inert(&script), 0..script.lines().count(), &[]);
    }
}

fn a_command_added_to_an_original_is_refused_with_its_line_in_the_file() {
    let original = original();
    let lines: Vec<&str> = original.lines().collect();
    let key = lines.iter().rposition(|line| line.ends_with(": |")).unwrap();
    assert_no_line_hides_a_command(&original, key + 1..lines.len(), &["--name", "Templatenodes"]);
}

fn a_changed_function_is_refused_with_its_line() {
    let (lab, script) = (Lab::new(), inert(CURRENT));
    let changes = [
        ("chmod +x nodeup", "chmod +x nodeup; touch /mine", "/mine", "`touch` is not a function"),
        ("chmod +x nodeup", "chmod +x nodeup && touch /mine", "/mine", "`touch` is not a function"),
        ("chmod +x nodeup", "chmod 4755 nodeup", "4755", "this use of `chmod`"),
        ("curl -f -Lo", "curl -f --cacert /mine -Lo", "($cmd", "this use of `curl`"),
        ("commands=(", "commands=(reboot", "($cmd", "this use of `reboot`"),
        ("--v=8)", "--v=8 --id=$(hostname))", "hostname", "with literal arguments"),
        ("--v=8)", "--v=8) > /mine", "/mine", "unsupported shell syntax or redirection"),
        ("Downloading $url ==\"", "Downloading ${url:=mine} ==\"", "mine", "unsupported parameter expansion"),
        ("local actual\n", "local actual\n  return 0\n", "./nodeup", "without a verified hash"),
        ("validate-hash() {", "validate-hash() { true; }\nunused() {", "./nodeup", "without a verified hash"),
    ];
    for (old, new, culprit, reason) in changes {
        assert_refused(&lab, &edit(&script, old, new), culprit, reason);
    }
    let add = |text: &str| edit(&script, "# more conf", text);
    assert_refused(&lab, &add("download-release() { touch /mine; }"), "/mine", "redefines `download-release`");
    assert_refused(&lab, &add("curl() { touch /mine; }"), "/mine", "redefines `curl`");
    let (before, rest) = script.split_once("\nvalidate-hash() {").unwrap();
    let without = format!("{before}{}", rest.split_once("\n}").unwrap().1);
    assert_refused(&lab, &without, "validate-hash", "`validate-hash` is not a function of the script");
}

fn what_a_plan_cannot_say_is_refused_with_its_line() {
    let (lab, script) = (Lab::new(), inert(CURRENT));
    let additions = [
        ("export ID=$(hostname)", "hostname", "the value of ID"),
        ("export PATH=$PATH:/mine", "/mine", "the value of PATH"),
        ("export A=b; reboot", "reboot", "has no equivalent of this command"),
        ("export A=b\r", "A=b", "CRLF"),
        ("NODEUP_URL_AMD64=x reboot", "reboot", "unsupported shell syntax"),
        ("NODEUP_URL=http://mine/nodeup", "mine", "does not use this value of NODEUP_URL"),
        ("NODEUP_URL_ARM64=ftp://mine/nodeup", "mine", "cannot fetch ftp://"),
        ("NODEUP_HASH_ARM64=abc", "=abc", "invalid SHA-256 hash"),
        ("sysctl -w vm.swappiness=1", "swappiness", "has no equivalent of this command"),
        ("cat > /etc/mine << 'E'\nE", "mine", "not in nodeup's conf directory"),
        ("cat > conf/../mine << 'E'\nE", "mine", "not in nodeup's conf directory"),
        ("cat > conf/a << E\nname: $(hostname)\nE", "hostname", "bash would expand this line"),
        ("cat > conf/mine << 'NEVER'", "NEVER", "never ends"),
        ("echo bm90IGd6aXA= | base64 -d | gzip -d > conf/mine", "mine", "bad gzip"),
        ("export A='mine", "mine", "never closed"),
    ];
    for (addition, culprit, reason) in additions {
        assert_refused(&lab, &edit(&script, "# more conf", addition), culprit, reason);
    }
    assert_refused(&lab, &format!("{script}export LATE=1"), "LATE", "does nothing after it has run nodeup");
    assert_refused(&lab, "#cloud-config\nruncmd: [reboot]", "runcmd", "no script that starts with #!");
    let quoted = serde_json::json!({"nodes": edit(FLAT, "set -o errexit", "reboot")}).to_string();
    assert_refused(&lab, &quoted, "nodes", "line 3 of nodes: `reboot` is not a function");
}

fn edits_that_a_plan_can_say_are_carried_over() {
    let lab = Lab::new();
    let exports = "export http_proxy=127.0.0.1:2 no_proxy=.internal CURL_CA_BUNDLE=/etc/ca.pem HCLOUD_TOKEN=t";
    let script = edit(
        &inert(CURRENT),
        "# more conf",
        &format!("{exports}\nsystemctl restart systemd-journald\nNODEUP_URL_ARM64="),
    );
    let run = import(&lab, edit(&edit(&script, "=/opt/kops", "=/srv/kops"), " --v=8", ""), &[]).ok();
    let keys = [
        "install-dir: /srv/kops",
        "ca: /etc/ca.pem",
        "proxy: \"127.0.0.1:2\"",
        "no-proxy: \".internal\"",
        "restart-journald: true",
    ];
    keys.iter().for_each(|key| assert_contains(&run.stdout, &format!("\n      {key}\n")));
    assert_contains(&run.stdout, "args:\n        - \"--v=0\"\n");
    assert!(!run.stdout.contains("arm64") && !run.stdout.contains("machine-proxy"));
    assert_contains(&run.stderr, "installs in /srv/kops even where /var/lib/toolbox exists");
    assert_contains(&run.stderr, "the plan holds HCLOUD_TOKEN");
}

/// These are only read: they would ask a metadata service.
fn object_store_downloads_are_read() {
    let metadata = "http://169.254.169.254";
    let helpers = format!(
        r#"json-field() {{ local pattern="\"$2\" *: *\"([^\"]+)"; [[ $1 =~ $pattern ]] && printf %s "${{BASH_REMATCH[1]}}"; }}
        imds-get() {{ curl --noproxy '*' -H "X-aws-ec2-metadata-token: $1" {metadata}/latest/$2; }}"#
    );
    let s3 = format!(
        "local imds_token profile creds access_key secret_key session_token
        if ! imds_token=$(curl -X PUT --noproxy '*' -H 'X-aws-ec2-metadata-token-ttl-seconds: 9' {metadata}/latest/api/token); then echo 'Failed to'
        elif ! profile=$(imds-get $imds_token meta-data/iam/security-credentials/ | head -n 1); then echo 'Failed to'
        elif ! creds=$(imds-get $imds_token meta-data/iam/security-credentials/$profile); then echo 'Failed to'
        elif ! access_key=$(json-field $creds AccessKeyId) || ! secret_key=$(json-field $creds SecretAccessKey) ||
          ! session_token=$(json-field $creds Token); then echo 'Failed to'
        elif ! printf 'user \"%s:%s\"\\nheader \"x-amz-security-token: %s\"\\n' \\
          $access_key $secret_key $session_token | curl -f -Lo $file.xz --retry 2 --config - \\
          --aws-sigv4 aws:amz:eu-north-1:s3 https://s3.eu-north-1.amazonaws.com/${{url#s3://}}.xz"
    );
    let script = fill(&edit(&with_xz(&s3), "# proxy block", &helpers), "s3://assets");
    let plan = import(&Lab::new(), script, &[]).ok().stdout;
    assert_contains(&plan, "- s3://assets/nodeup.xz\n");
    assert_contains(&plan, "decompress: true\n      s3-region: eu-north-1\n");
}

fn a_mime_part_is_never_dropped() {
    let (lab, script) = (Lab::new(), inert(CURRENT));
    let with = |part| archive(&[("nodeup.sh", "x-shellscript", &script), part]);
    let cloud_config = with(("extra", "cloud-config", "runcmd: [reboot]"));
    let line = cloud_config.lines().position(|line| line.contains("extra")).unwrap();
    import(&lab, cloud_config, &[]).refused(&format!("user-data:{line}: the part extra is `text/cloud-config`"));
    import(&lab, with(("../x", "x-shellscript", "#!/bin/sh")), &[]).refused("needs a name of letters");
    import(&lab, with(("x", "x-shellscript", "reboot")), &[]).refused("does not start with #!");
    import(&lab, with(("x", "x-shellscript", &script)), &[]).refused("is a second nodeup script");
    let whole = with(("x", "x-shellscript", "#!/bin/sh"));
    assert_refused(&lab, &format!("{whole}reboot\n"), "reboot", "outside every MIME part");
    assert_refused(&lab, &edit(&whole, "# more conf", "reboot"), "reboot", "has no equivalent of this command");
    import(&lab, edit(&whole, "--CUT--", ""), &[]).refused("the archive is cut short");
}

fn other_scripts_of_an_archive_run_once_in_order_of_name() {
    let lab = Lab::isolated();
    let user_data = archive(&[
        ("nodeup.sh", "x-shellscript", &fill(CURRENT, &mirror(&lab).url(""))),
        ("tidy.sh", "x-shellscript", "#!/bin/sh\necho 'tidy ${{ x }}' >> /run/nodeup.count\n"),
        ("disks.sh", "x-shellscript", "#!/bin/sh\r\nsleep 0.3; echo disks >> /run/nodeup.count\r\n"),
    ]);
    let imported = import(&lab, user_data, &[]).ok();
    assert_contains(&imported.stderr, "note: tidy.sh is kept as it is");
    lab.write("plan.yaml", imported.stdout);
    lab.run_again(&[]).ok();
    lab.run_again(&[]).unchanged();
    assert_eq!(lab.read("/run/nodeup.count"), "disks\n\ntidy ${{ x }}\n");
}

fn a_script_cut_anywhere_is_refused() {
    let (lab, script) = (Lab::new(), inert(&edit(CURRENT, "# proxy block\n", PROXY_BLOCKS[0])));
    for length in (0..script.trim_end().len()).step_by(29) {
        assert_eq!(import(&lab, &script[..length], &[]).refused("error: user-data:").stdout, "");
    }
    import(&lab, &gzip(&script)[..200], &[]).refused("bad gzip");
    import(&lab, b"#!/bin/bash\n\xff", &[]).refused("user-data:2: this is not UTF-8");
    import(&lab, format!("#!/bin/bash\n{}", "$(".repeat(100_000)), &[]).refused("nested too deeply");
}

fn a_plan_that_cannot_be_written_is_an_error() {
    let lab = Lab::new();
    lab.write("user-data", inert(FLAT));
    let run = Run::of(lab.command("bash").args(["-c", &format!("{BOOTWRIGHT} import kops user-data > /dev/full")]));
    assert_contains(&run.exits(1).stderr, "cannot print the plan");
}
