//! `import kops` judges a script by its effects: a rewrite with the same effects gives the same plan.

use super::import_kops::{COMPRESSED, assert_refused, edit, import, inert};
use crate::support::packing::archive;
use crate::support::{Lab, Need, assert_contains, shared};

cases! {
    []:
        rewrite_with_same_effects_gives_same_plan,
        change_with_other_effects_is_refused,
        order_of_verification_and_decompression_sets_hash_of,
        object_store_archives_are_imported,
        bastion_archive_is_imported_without_nodeup_step,
        analysis_limits_are_enforced;
    [Need::Shared]:
        kops_1_37_scripts_are_imported;
}

const DOWNLOAD: &str = r#"if ! curl -f -Lo "$file.xz" "$url""#;
const VERIFY: &str = "      elif ! validate-hash \"$file.xz\" \"$hash\"; then rm -f \"$file.xz\"\n";
const CHMOD: &str = "      elif ! chmod +x \"$file\"; then rm -f \"$file\"\n";

/// The scripts name real hosts, so their plans are only checked.
fn kops_1_37_scripts_are_imported() {
    let lab = Lab::new();
    let entries: Vec<_> = shared().join("corpus/kops").read_dir().unwrap().map(Result::unwrap).collect();
    assert!(!entries.is_empty());
    for entry in entries {
        let script = std::fs::read_to_string(entry.path()).unwrap();
        let plan = import(&lab, &script, &[]).ok().stdout;
        assert_contains(&plan, "decompress: true\n      hash-of: download\n");
        for (name, value) in script.lines().filter_map(|line| line.strip_prefix("NODEUP_")?.split_once('=')) {
            let expected = match name.starts_with("URL") {
                true => value.split(',').map(|url| format!("          - {url}\n")).collect(),
                false => format!("{}: sha256:{value}\n", name.trim_prefix("HASH_").to_lowercase()),
            };
            assert_contains(&plan, &expected);
        }
        lab.write("plan.yaml", plan);
        lab.bootwright(&["check", "plan.yaml"]).ok();
    }
}

fn rewrite_with_same_effects_gives_same_plan() {
    let (lab, script) = (Lab::new(), inert(COMPRESSED));
    let expected = import(&lab, &script, &[]).ok().stdout;
    let validation = script.split_once("  local actual\n").unwrap().1.split_once("\n}").unwrap().0;
    let rewrites = [
        script.replace("download-or-bust", "fetch_nodeup").replace("$file", "$target").replace("file=", "target="),
        edit(&script, "set -euo", "set -euxo"),
        edit(&script, "    sleep 60", "    echo \"[$(date +%T)] $HOSTNAME: next round\" >&2; sleep 5"),
        edit(&script, "\ndownload-release\n", "\nlog() { printf '%s\\n' \"$*\"; }\ndownload-release\nlog finished\n"),
        edit(&script, "curl -f -Lo", "curl -fsSL --retry 3 --retry-all-errors --output"),
        edit(&script, "curl -f -Lo", "wget -q --tries=3 -O"),
        edit(&script, "    sleep 60", "    round=$((round + 1)); sleep $((30 + RANDOM % 30))"),
        edit(&script, "[[ $actual", "[[ -z $actual || -n $2 && $actual"),
        edit(&script, "xz -df", "unxz --force -T0"),
        edit(&script, "      rm -f \"$file.xz\"\n", ""),
        edit(&script, "while true", "for attempt in 1 2 3"),
        edit(&script, "; mkdir -p \"$INSTALL_DIR/conf\"", " \"$INSTALL_DIR/conf\""),
        edit(&script, validation, "  echo \"$2  $1\" | sha256sum --check --status"),
        edit(&script, "> conf/kube_env.yaml", "> \"$INSTALL_DIR/conf/kube_env.yaml\""),
        edit(&script, "(cd \"$INSTALL_DIR/bin\"; ./nodeup", "(\"$INSTALL_DIR/bin/nodeup\""),
        edit(&edit(&script, CHMOD, ""), "  (cd ", "  chmod 0755 nodeup\n  (cd "),
    ];
    for rewrite in rewrites {
        let run = import(&lab, &rewrite, &[]);
        assert_eq!(run.stdout, expected, "{rewrite}\n{}", run.stderr);
    }
}

fn change_with_other_effects_is_refused() {
    let (lab, script) = (Lab::new(), inert(COMPRESSED));
    let additions = [
        ("rm -f /etc/mine", "/etc/mine is not a file of the nodeup download"),
        ("rm -f /mine/nodeup", "not in nodeup's directory"),
        ("mkdir -p /mine", "not one of nodeup's"),
        ("echo failed > /mine", "unsupported shell syntax or redirection"),
        ("curl http://127.0.0.1:1/mine", "this use of `curl`"),
        ("curl -o nodeup.report http://127.0.0.1:1/mine", "neither a mirror of nodeup nor its sidecar"),
        ("https_proxy=mine", "assigning https_proxy changes the environment"),
        ("if [[ -n $mine ]]; then exit 1; fi", "this use of `test`"),
        ("exit 0 # mine", "can end here without having run nodeup"),
    ];
    // This line is reached only after every mirror has failed.
    for (addition, reason) in additions {
        assert_refused(&lab, &edit(&script, "    sleep 60", addition), "mine", reason);
    }
    let changes = [
        (VERIFY, "", "./nodeup", "without a verified hash"),
        ("return 1; fi", "echo mismatch; fi", "./nodeup", "without a verified hash"),
        ("curl -f", "curl -H 'Authorization: mine' -f", "mine", "this use of `curl`"),
        ("curl -f", "curl --insecure -f", "insecure", "this use of `curl`"),
        ("--v=8)", "--v=8 --root=$INSTALL_DIR)", "--root", "vary in a way that a plan cannot express"),
        ("--v=8)", "--v=8)\n  rm -f nodeup # mine", "mine", "does nothing after it has run nodeup"),
    ];
    for (old, new, culprit, reason) in changes {
        assert_refused(&lab, &edit(&script, old, new), culprit, reason);
    }
    import(&lab, edit(&script, CHMOD, ""), &[]).refused("never runs a nodeup");
}

fn order_of_verification_and_decompression_sets_hash_of() {
    let (lab, script) = (Lab::new(), inert(COMPRESSED));
    let plan = import(&lab, &script, &[]).ok().stdout;
    let verify_last = edit(&edit(&script, VERIFY, ""), CHMOD, &(VERIFY.replace(".xz", "") + CHMOD));
    assert_eq!(import(&lab, verify_last, &[]).ok().stdout, edit(&plan, "      hash-of: download\n", ""));
}

/// These scripts are only read: they would ask a metadata service.
fn object_store_archives_are_imported() {
    let lab = Lab::new();
    let azure_token =
        "metadata/identity/oauth2/token?api-version=2018-02-01&resource=https%3A%2F%2Fstorage.azure.com%2F";
    let stores = [
        ("gs://assets", "computeMetadata/v1/instance/service-accounts/default/token", "storage.googleapis.com/$rest"),
        ("azureblob://account/assets", azure_token, "${rest%%/*}.blob.core.windows.net/${rest#*/}"),
    ];
    for (mirror, token_path, endpoint) in stores {
        let download = format!(
            r#"local rest=${{url#*://}} pattern='"access_token":"([^"]+)'
            if ! response=$(curl -sf --noproxy '*' -H 'Metadata: true' 'http://169.254.169.254/{token_path}'); then :
            elif ! [[ $response =~ $pattern ]]; then :
            elif ! echo "Authorization: Bearer ${{BASH_REMATCH[1]}}" | curl -fLo "$file.xz" -H @- "https://{endpoint}""#
        );
        let script = inert(&edit(COMPRESSED, DOWNLOAD, &download).replace("@MIRROR@", mirror));
        let plan = import(&lab, &script, &[]).ok().stdout;
        assert_contains(&plan, &format!("- {mirror}/missing.xz\n          - {mirror}/nodeup.xz\n"));
        assert_contains(&plan, "hash-of: download");
        let other_identity = edit(&script, token_path, &format!("{token_path}&client_id=mine"));
        assert_refused(&lab, &other_identity, "mine", "this use of `curl`");
    }
}

fn bastion_archive_is_imported_without_nodeup_step() {
    let lab = Lab::new();
    let run = import(&lab, archive(&[("hello.sh", "x-shellscript", "#!/bin/sh\necho hello\n")]), &[]).ok();
    assert_contains(&run.stderr, "the archive has no nodeup script");
    assert_contains(&run.stdout, "- /var/lib/kops-user-data/hello.sh\n");
    assert!(!run.stdout.contains("nodeup"), "{}", run.stdout);
    lab.write("plan.yaml", run.stdout);
    lab.bootwright(&["check", "plan.yaml"]).ok();
}

fn analysis_limits_are_enforced() {
    let (lab, script) = (Lab::new(), inert(COMPRESSED));
    for (addition, reason) in [
        ("recurse() { recurse; }\nrecurse".into(), "nested more than 100 deep"),
        ("text=a; while true; do text=$text$text; done".into(), "exceeds the limit of 1000000 steps"),
        ("true && ".repeat(10_000) + "true", "nested more than 64 deep"),
    ] {
        let script = edit(&script, "\nensure-install-dir\n", &format!("\n{addition}\nensure-install-dir\n"));
        assert_eq!(import(&lab, script, &[]).refused(reason).stdout, "");
    }
}
