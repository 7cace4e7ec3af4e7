//! The AppArmor profile for Ubuntu's restriction of user namespaces.

use crate::support::{BOOTWRIGHT, Lab, NOBODY, Need, Run, assert_contains, repository, tools};

const APPARMOR_4: Need = Need::Tool("apparmor/usr/sbin/apparmor_parser");

cases! {
    [APPARMOR_4]: profile_compiles_with_apparmor_4;
    []: maintainer_scripts_install_the_profile_only_for_apparmor_4;
    [Need::Root]: namespace_error_names_the_profile_if_restricted;
}

fn profile_compiles_with_apparmor_4() {
    let (root, repository) = (tools().join("apparmor").display().to_string(), repository().display());
    // The parser needs the glibc of its own release.
    let output = Lab::new().sh(&format!(
        "libraries=$(echo '{root}'/usr/lib/*-linux-gnu) base='{root}/etc/apparmor.d'
         parse() {{
           \"$libraries\"/ld-linux*.so.* --library-path \"$libraries\" '{root}/usr/sbin/apparmor_parser' \\
             --config-file /dev/null --base \"$base\" --kernel-features \"$base/abi/4.0\" --skip-cache \\
             --skip-kernel-load \"$@\" '{repository}/packaging/apparmor/bootwright'
         }}
         parse --stdout >compiled; test -s compiled; parse --debug"
    ));
    assert_contains(&output, "bootwright");
    assert_contains(&output, "userns");
}

fn maintainer_scripts_install_the_profile_only_for_apparmor_4() {
    let lab = Lab::new();
    let packaging = repository().join("packaging").display().to_string();
    let run_script = |arguments: &str| lab.sh(&format!("DPKG_ROOT=$DIR sh '{packaging}'/debian/{arguments}"));
    lab.sh(&format!("mkdir -p usr/share/bootwright; cp -r '{packaging}/apparmor' usr/share/bootwright/"));
    lab.write("etc/apparmor.d/abi/3.0", "");
    run_script("postinst configure");
    assert!(!lab.exists("etc/apparmor.d/bootwright"), "AppArmor 3 would fail to load its profiles");
    lab.write("etc/apparmor.d/abi/4.0", "");
    run_script("postinst configure");
    run_script("postrm upgrade");
    assert_contains(&lab.read("etc/apparmor.d/bootwright"), "userns,");
    run_script("postrm remove");
    assert!(!lab.exists("etc/apparmor.d/bootwright"));
    lab.write("etc/apparmor.d/bootwright", "# the administrator's own");
    run_script("postinst configure");
    run_script("postrm purge");
    assert_eq!(lab.read("etc/apparmor.d/bootwright"), "# the administrator's own");
}

fn namespace_error_names_the_profile_if_restricted() {
    let lab = Lab::isolated();
    lab.write_plan("steps: {it: {uses: exec, allow: {run: [['true']]}, with: {command: ['true']}}}");
    // With part of /proc covered, mounting another fails in a user namespace, as it does under the restriction.
    lab.sh(&format!("cp {BOOTWRIGHT} .; chown -R {NOBODY} .; mount -t tmpfs -o mode=755 sysctls /proc/sys/kernel"));
    for (value, is_restricted) in [("1\n", true), ("0\n", false)] {
        lab.write("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", value);
        for arguments in ["try plan.yaml", "run plan.yaml --state-dir state"] {
            let command = format!("setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups ./bootwright {arguments}");
            let stderr = Run::of(lab.command("sh").args(["-c", &command])).stderr;
            assert_contains(&stderr, "cannot mount /proc");
            assert_eq!(stderr.contains("load bootwright's AppArmor profile"), is_restricted, "{stderr}");
        }
    }
}
