//! The repositories of the `packages` step, with real apt, on a machine that already has sources.

use crate::support::packages::{APT, GPG};
use crate::support::{Lab, Need, Run, Server, assert_contains};

cases! {
    [Need::Root, APT, GPG]:
        repository_listed_by_image_is_not_duplicated,
        repository_listed_by_installed_package_is_not_duplicated,
        unrelated_dead_source_is_tolerated,
        changed_release_label_is_accepted,
        rejected_repository_is_rolled_back,
        keys_are_accepted_in_every_published_form,
        vendor_definitions_are_accepted;
}

const SOURCE_FILE: &str = "/etc/apt/sources.list.d/bootwright-lab.sources";
const VENDOR_KEYRING: &str = "/usr/share/keyrings/vendor.gpg";

/// The dpkg database is empty, which makes apt faster. `bw-registrar` installs `vendor.list` as a source.
fn create_lab() -> (Lab, Server) {
    let lab = Lab::isolated();
    lab.forget_apt_sources();
    lab.sh(": >/var/lib/dpkg/status");
    lab.build_deb("bw-tool", "1", "");
    let script = "#!/bin/sh\\ncp $DIR/repository/vendor.list /etc/apt/sources.list.d";
    lab.build_deb("bw-registrar", "1", &format!("printf '{script}' >DEBIAN/postinst; chmod +x DEBIAN/postinst"));
    lab.publish_debs();
    lab.sh(&format!("gpg --dearmor <repository/Release.key | tee repository/key.gpg >{VENDOR_KEYRING}"));
    let server = lab.serve_repository(|_| None);
    lab.write("repository/vendor.list", format!("deb [signed-by={VENDOR_KEYRING}] {} /\n", server.url("")));
    (lab, server)
}

/// `$URL` in `repository_keys` is the server's.
fn run_step(lab: &Lab, server: &Server, repository_keys: &str, packages: &str) -> Run {
    let repository = format!("{{name: lab, {}}}", repository_keys.replace("$URL", &server.url("")));
    let with = format!("{{repositories: [{repository}], install: [{packages}]}}");
    lab.run(&format!("steps: {{packages: {{uses: packages, timeout: 1m, with: {with}}}}}"))
}

fn install_packages(lab: &Lab, server: &Server, packages: &str) -> Run {
    run_step(lab, server, "url: '$URL/', key-url: '$URL/Release.key'", packages)
}

#[track_caller]
fn assert_apt_works(lab: &Lab) {
    let output = lab.sh("rm -rf /var/lib/apt/lists/*; apt-get update --error-on=any 2>&1; apt-cache show bw-tool");
    assert!(!output.contains("configured multiple times"), "{output}");
}

fn repository_listed_by_image_is_not_duplicated() {
    let (lab, server) = create_lab();
    let stanza = format!("Types: deb\nURIs: {}\nSuites: /\nSigned-By: {VENDOR_KEYRING}\n", server.url("/"));
    lab.write("/etc/apt/sources.list.d/vendor.sources", &stanza);
    install_packages(&lab, &server, "bw-tool").ok();
    assert!(lab.exists("/usr/share/bw-tool") && !lab.exists(SOURCE_FILE));
    assert_apt_works(&lab);
    lab.run_again(&[]).unchanged();
    for replacement in ["Enabled: no\nTypes: deb", "Types: deb-src"] {
        lab.write("/etc/apt/sources.list.d/vendor.sources", stanza.replace("Types: deb", replacement));
        lab.run_again(&[]).ok();
        assert_contains(&lab.sh("apt-get indextargets --no-release-info"), "bootwright-lab.sources");
    }
}

fn repository_listed_by_installed_package_is_not_duplicated() {
    let (lab, server) = create_lab();
    install_packages(&lab, &server, "bw-registrar").ok();
    assert!(lab.exists("/etc/apt/sources.list.d/vendor.list"));
    assert_apt_works(&lab);
    lab.run_again(&[]).unchanged();
}

fn unrelated_dead_source_is_tolerated() {
    let (lab, server) = create_lab();
    // Nothing listens on port 9 of the lab's loopback.
    let sources = format!("deb {} old main\ndeb http://127.0.0.1:9/ old main\n", server.url("/retired"));
    lab.write("/etc/apt/sources.list", sources);
    assert_contains(&install_packages(&lab, &server, "bw-tool").ok().stderr, "/retired old");
    assert!(lab.exists("/usr/share/bw-tool"));
}

fn changed_release_label_is_accepted() {
    let (lab, server) = create_lab();
    let publish_release = |label: &str| {
        lab.sh(&format!(
            r#"cd repository
               printf 'Origin: {label}\nLabel: {label}\nDate: %s\nSHA256:\n %s %s Packages\n' "$(date -Ru)" \
                 $(sha256sum Packages | cut -c-64) $(stat -c %s Packages) |
                 GNUPGHOME=$DIR/gnupg gpg --batch --clearsign >InRelease"#
        ))
    };
    publish_release("old");
    install_packages(&lab, &server, "").ok();
    publish_release("new");
    assert_contains(&install_packages(&lab, &server, "bw-tool").ok().stderr, "'Label' value from 'old' to 'new'");
    lab.sh("apt-get update");
    publish_release("newer");
    lab.sh(&format!("rm {SOURCE_FILE}; cp repository/vendor.list /etc/apt/sources.list.d"));
    lab.run("steps: {packages: {uses: packages, with: {install: [bw-new]}}}")
        .fails("packages", "--allow-releaseinfo-change");
}

fn rejected_repository_is_rolled_back() {
    let (lab, server) = create_lab();
    let invalid_repository = "url: '$URL/', suite: absent, key-url: '$URL/Release.key'";
    run_step(&lab, &server, invalid_repository, "").fails("packages", "does not have a Release file");
    assert!(!lab.exists(SOURCE_FILE) && !lab.exists("/etc/apt/keyrings/bootwright-lab.asc"));
    install_packages(&lab, &server, "").ok();
    let source = lab.read(SOURCE_FILE);
    run_step(&lab, &server, invalid_repository, "bw-tool").fails("packages", "rolled back");
    assert_eq!(lab.read(SOURCE_FILE), source);
    assert_apt_works(&lab);
}

fn keys_are_accepted_in_every_published_form() {
    let (lab, server) = create_lab();
    lab.sh(r"export GNUPGHOME=$DIR/gnupg; cd repository
        gpg --batch --passphrase '' --quick-generate-key retired@example.com ed25519 sign never
        gpg --export --armor retired@example.com >retired.asc; gpg --export retired@example.com | cat - key.gpg >both.gpg
        { echo Our keys:; head -c -1 retired.asc; sed 's/$/\r/' Release.key; } >both.asc");
    for key_url in ["'$URL/both.gpg'", "'$URL/both.asc'", "['$URL/retired.asc', '$URL/key.gpg']"] {
        run_step(&lab, &server, &format!("url: '$URL/', key-url: {key_url}"), "").ok();
        assert_apt_works(&lab);
    }
    let key = lab.read("/etc/apt/keyrings/bootwright-lab.asc");
    run_step(&lab, &server, "url: '$URL/', key-url: '$URL/retired.asc'", "").fails("packages", "NO_PUBKEY");
    assert_eq!(lab.read("/etc/apt/keyrings/bootwright-lab.asc"), key);
}

fn vendor_definitions_are_accepted() {
    let (lab, server) = create_lab();
    let embedded_key = lab.sh("sed 's/^$/./; s/^/ /' repository/Release.key");
    lab.write(
        "repository/vendor.sources",
        format!("Types: deb\nURIs: {}\nSuites: ./\nSigned-By:\n {embedded_key}\n", server.url("/")),
    );
    lab.sh(&format!("rm {VENDOR_KEYRING}"));
    for repository_keys in [
        "url: '$URL/vendor.list', key-url: '$URL/key.gpg'",
        "url: 'deb [arch=amd64,arm64 signed-by=/absent.gpg] $URL ./', key-url: '$URL/key.gpg'",
        "url: '$URL/vendor.sources'",
    ] {
        run_step(&lab, &server, repository_keys, "").ok();
        assert_apt_works(&lab);
    }
    let request_count = server.requests().len();
    lab.run_again(&[]).unchanged();
    assert_eq!(server.requests().len(), request_count);
}
