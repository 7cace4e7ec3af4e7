//! The `packages` step, with real apt and dnf on a repository of the lab's own.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::fs::{FlockOperation, fcntl_lock};

use crate::support::packages::{APT, GPG};
use crate::support::{Lab, Need, Reply, Run, Server, assert_contains};

cases! {
    []:
        what_a_manager_would_misread_is_refused;
    [Need::Root, APT, GPG]:
        apt_installs_pins_and_holds,
        apt_waits_for_a_mirror_and_for_the_lock,
        apt_refuses_a_wrong_key_a_wrong_name_and_a_removal,
        apt_dependency_moves_no_held_or_pinned_package,
        apt_releases_only_its_own_holds,
        apt_installs_dependencies_of_unpacked_package,
        apt_finishes_an_installation_that_was_killed;
    [Need::Root, GPG, Need::Program("dnf"), Need::Program("rpmbuild"), Need::Program("createrepo_c")]:
        dnf_installs_pins_and_holds,
        dnf_accepts_vendor_file_beside_conflicting_sources;
}

fn apt_lab(more: &[(&str, &str)]) -> Lab {
    let lab = Lab::isolated();
    lab.forget_apt_sources();
    ["1.0-1", "2.0-1"].iter().for_each(|version| lab.build_deb("bw-tool", version, ""));
    more.iter().for_each(|(name, fill)| lab.build_deb(name, "1", fill));
    lab.publish_debs();
    lab
}

fn run(lab: &Lab, server: &Server, with: &str) -> Run {
    let repository = format!("{{name: lab, url: '{}', key-url: '{}'}}", server.url("/"), server.url("/Release.key"));
    lab.run(&format!(
        "steps: {{packages: {{uses: packages, timeout: 3m, with: {{repositories: [{repository}], {with}}}}}}}"
    ))
}

fn version(lab: &Lab) -> String {
    lab.read("/usr/share/bw-tool/version").trim().into()
}

fn what_a_manager_would_misread_is_refused() {
    let lab = Lab::new();
    for (with, reason) in [
        ("install: [--purge]", "is no name"),
        ("install: [bash-]", "is no name"),
        ("install: [a b]", "one name to an item"),
        ("install: [a=]", "has no valid version"),
        (r#"repositories: [{name: a, url: "http://a.example\nTrusted: yes"}]"#, "are one word"),
        ("repositories: [{name: a, url: 'http://a.example', key: abc}]", "ASCII armour"),
    ] {
        lab.write_plan(&format!("steps: {{packages: {{uses: packages, with: {{{with}}}}}}}"));
        lab.bootwright(&["check", "plan.yaml"]).refused(reason);
    }
}

fn apt_installs_pins_and_holds() {
    let lab = apt_lab(&[("bw-provider", "echo 'Provides: bw-virtual' >>DEBIAN/control")]);
    let server = lab.serve_repository(|_| None);
    let first = run(&lab, &server, "install: [bw-tool=1.*, bw-virtual], hold: [bw-tool]").ok();
    assert_eq!((first.output("packages", "manager"), &*version(&lab)), ("apt".into(), "1.0-1"));
    assert!(lab.exists("/usr/share/bw-provider"));
    let requests = server.requests().len();
    lab.run_again(&[]).unchanged();
    lab.run_again(&["--dry-run"]).unchanged();
    assert_eq!(server.requests().len(), requests);
    lab.write_plan(
        "steps: {packages: {uses: packages, with: {install: [bw-tool=2.0-1], hold: [bw-tool, bw-provider]}}}",
    );
    let preview = lab.run_again(&["--dry-run"]).ok().json()["steps"]["packages"]["changes"].take();
    let expected_changes = [
        "would remove /etc/apt/sources.list.d/bootwright-lab.sources",
        "would remove /etc/apt/keyrings/bootwright-lab.asc",
        "would install bw-tool=2.0-1",
        "would hold bw-provider",
    ];
    assert_eq!(preview, serde_json::json!(expected_changes));
    assert_eq!([version(&lab), lab.sh("apt-mark showhold bw-provider")], ["1.0-1", ""]);
    run(&lab, &server, "install: [bw-tool=2.0-1], hold: [bw-tool]").ok();
    assert_eq!([version(&lab), lab.sh("apt-mark showhold bw-tool")], ["2.0-1", "bw-tool"]);
}

fn apt_dependency_moves_no_held_or_pinned_package() {
    let lab = apt_lab(&[("bw-client", "echo 'Depends: bw-tool (>= 2)' >>DEBIAN/control")]);
    let server = lab.serve_repository(|_| None);
    lab.sh("dpkg --install repository/bw-tool_1.0-1.deb");
    for with in ["install: [bw-tool=1.*, bw-client]", "install: [bw-client], hold: [bw-tool]"] {
        run(&lab, &server, with).fails("packages", "bw-client : Depends: bw-tool (>= 2)");
        assert_eq!((&*version(&lab), lab.exists("/usr/share/bw-client")), ("1.0-1", false));
    }
}

fn apt_releases_only_its_own_holds() {
    let lab = apt_lab(&[("bw-other", "")]);
    let server = lab.serve_repository(|_| None);
    lab.sh("dpkg --install repository/bw-tool_1.0-1.deb repository/bw-other_1.deb; apt-mark hold bw-tool");
    run(&lab, &server, "hold: [bw-tool, bw-other]").ok();
    assert_eq!(lab.sh("apt-mark showhold bw-tool bw-other | xargs"), "bw-other bw-tool");
    run(&lab, &server, "install: [bw-tool=2.0-1]").fails("packages", "Held packages were changed");
    assert_eq!([lab.sh("apt-mark showhold bw-tool bw-other"), version(&lab)], ["bw-tool", "1.0-1"]);
}

fn apt_installs_dependencies_of_unpacked_package() {
    let lab = apt_lab(&[("bw-client", "echo 'Depends: bw-tool' >>DEBIAN/control")]);
    let server = lab.serve_repository(|_| None);
    lab.sh("dpkg --unpack repository/bw-client_1.deb");
    run(&lab, &server, "install: [bw-client]").ok();
    assert_eq!(version(&lab), "2.0-1");
}

fn apt_waits_for_a_mirror_and_for_the_lock() {
    let lab = apt_lab(&[]);
    let lock = std::fs::File::create(lab.path("/var/lib/dpkg/lock-frontend")).unwrap();
    fcntl_lock(&lock, FlockOperation::LockExclusive).unwrap();
    let (lock, updates) = (Mutex::new(Some(lock)), AtomicUsize::new(0));
    // The first attempt meets the lock, and the second a mirror that is down.
    let server = lab.serve_repository(move |request| {
        let update = updates.fetch_add(request.path.ends_with("InRelease").into(), Relaxed);
        if update == 1 && request.path.ends_with("InRelease") {
            lock.lock().unwrap().take();
            return Some(Reply::new(503, ""));
        }
        (update == 2 && request.path.ends_with(".deb")).then(|| Reply::new(503, ""))
    });
    run(&lab, &server, "install: [bw-tool]").ok();
    assert_eq!(version(&lab), "2.0-1");
    assert_eq!(server.requests().iter().filter(|request| request.path.ends_with("InRelease")).count(), 3);
}

fn apt_refuses_a_wrong_key_a_wrong_name_and_a_removal() {
    let broken = "printf '#!/bin/sh\\necho no licence file >&2; exit 3' >DEBIAN/preinst; chmod +x DEBIAN/preinst";
    let lab = apt_lab(&[("bw-rival", "echo 'Conflicts: bw-tool' >>DEBIAN/control"), ("bw-broken", broken)]);
    let server = lab.serve_repository(|_| None);
    // The first key's agent would answer for the second, and then exit half way.
    lab.sh("pkill gpg-agent || true; while pgrep gpg-agent; do sleep 0.01; done; mv repository/Release.key gnupg /tmp");
    lab.make_signing_key("ed25519");
    run(&lab, &server, "install: [bw-tool]").fails("packages", "is not signed");
    lab.sh("mv /tmp/Release.key repository");
    run(&lab, &server, "install: [bw.tool]").fails("packages", "Unable to locate package bw.tool");
    assert!(!lab.exists("/usr/share/bw-tool"));
    run(&lab, &server, "install: [bw-tool]").ok();
    run(&lab, &server, "install: [bw-rival]").fails("packages", "remove is disabled");
    run(&lab, &server, "install: [bw-broken]").fails("packages", "no licence file");
    assert_eq!(version(&lab), "2.0-1");
}

fn apt_finishes_an_installation_that_was_killed() {
    let script = "#!/bin/sh\\nif mkdir /tmp/bw-once; then kill -9 $PPID; else touch /tmp/bw-configured; fi";
    let lab = apt_lab(&[("bw-slow", &format!("printf '{script}' >DEBIAN/postinst; chmod +x DEBIAN/postinst"))]);
    let server = lab.serve_repository(|_| None);
    run(&lab, &server, "install: [bw-slow]").fails("packages", "dpkg exited unexpectedly");
    run(&lab, &server, "install: [bw-slow]").ok();
    assert!(lab.exists("/tmp/bw-configured"));
}

fn create_dnf_lab() -> Lab {
    let lab = Lab::isolated();
    lab.make_signing_key("rsa2048");
    for version in ["1.0", "2.0"] {
        lab.write(
            &format!("{version}.spec"),
            format!(
                "Name: bw-tool\nVersion: {version}\nRelease: 1\nSummary: x\nLicense: none\nBuildArch: noarch\nProvides: bw-virtual\n\
                 %description\n%install\nmkdir -p %{{buildroot}}/usr/share/bw-tool\n\
                 echo {version}-1 >%{{buildroot}}/usr/share/bw-tool/version\n%files\n/usr/share/bw-tool\n"
            ),
        );
    }
    lab.sh("rm /usr/bin/apt-get; rm -f /etc/yum.repos.d/* /etc/dnf/plugins/*.conf
        mkdir -p /etc/dnf/{plugins,vars}; echo 1 >/etc/dnf/vars/releasever
        printf '[main]\\nenabled=1\\nlocklist=/etc/dnf/plugins/versionlock.list\\n' >/etc/dnf/plugins/versionlock.conf
        : >/etc/dnf/plugins/versionlock.list; printf '[main]\\nenabled=0\\n' >/etc/dnf/plugins/local.conf
        rpmbuild --quiet -bb --define '_rpmdir $DIR/repository' --define '__os_install_post %{nil}' *.spec
        GNUPGHOME=$DIR/gnupg rpmsign --addsign --define \"__gpg $(command -v gpg)\" --define '_gpg_name repository@example.com' repository/*/*.rpm
        createrepo_c --quiet repository");
    lab
}

fn dnf_accepts_vendor_file_beside_conflicting_sources() {
    let lab = create_dnf_lab();
    let server = lab.serve_repository(|_| None);
    let format_section = |path: &str| {
        format!(
            "[vendor]\nname=Vendor\nbaseurl={}\nskip_if_unavailable=0\ngpgcheck=1\ngpgkey=file:///absent\n",
            server.url(path)
        )
    };
    lab.write("repository/vendor.repo", format_section("/"));
    lab.write("/etc/yum.repos.d/a-retired.repo", format_section("/retired"));
    lab.sh("gpg --dearmor <repository/Release.key >repository/key.gpg");
    let run_with_url = |path: &str| {
        let repository = format!("{{name: lab, url: '{}', key-url: '{}'}}", server.url(path), server.url("/key.gpg"));
        lab.run(&format!(
            "steps: {{packages: {{uses: packages, with: {{repositories: [{repository}], install: [bw-tool]}}}}}}"
        ))
    };
    run_with_url("/vendor.repo").ok();
    assert_eq!(version(&lab), "2.0-1");
    let source = lab.read("/etc/yum.repos.d/bootwright-lab.repo");
    assert_contains(&source, "[bootwright-vendor]");
    lab.run_again(&[]).unchanged();
    run_with_url("/absent").fails("packages", "rolled back");
    assert_eq!(lab.read("/etc/yum.repos.d/bootwright-lab.repo"), source);
}

fn dnf_installs_pins_and_holds() {
    let lab = create_dnf_lab();
    let server = lab.serve_repository(|_| None);
    let first = run(&lab, &server, "install: [bw-tool=1.*], hold: [bw-tool]").ok();
    assert_eq!((first.output("packages", "manager"), &*version(&lab)), ("dnf".into(), "1.0-1"));
    run(&lab, &server, "install: [bw-tool=1.0, bw-virtual], hold: [bw-tool]").unchanged();
    lab.run_again(&["--dry-run"]).unchanged();
    run(&lab, &server, "install: [bw-tool=2.0-1], hold: [bw-tool]").ok();
    assert_eq!(version(&lab), "2.0-1");
    assert_contains(&lab.read("/etc/dnf/plugins/versionlock.list"), "bw-tool-0:2.0-1");
    run(&lab, &server, "install: [bw-nonesuch]").fails("packages", "Unable to find a match: bw-nonesuch");
}
