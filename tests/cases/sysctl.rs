//! The order of sysctls, in the running kernel and under both programs that apply them at boot.

use crate::support::{Lab, Need};

cases! {
    [Need::Root, Need::Program("sysctl"), Need::Program("systemctl")]:
        plan_order_applies_now_and_at_boot,
        reset_setting_is_restored_across_steps,
        later_step_overrides_earlier_step_at_boot,
        sysctl_conf_does_not_override_plan,
        later_foreign_file_fails_step_before_any_change,
        contradictory_settings_fail_verification;
}

const IP_FORWARD: &str = "net.ipv4.ip_forward";
const LO_FORWARDING: &str = "net.ipv4.conf.lo.forwarding";
const TTL: &str = "net.ipv4.ip_default_ttl";

/// Only network settings belong to the lab, so the machine's own configuration is removed.
fn create_lab() -> Lab {
    let lab = Lab::isolated();
    lab.sh("rm -rf /{etc,lib,usr/lib,usr/local/lib}/sysctl.d/*; : >/etc/sysctl.conf
            ln -s ../sysctl.conf /etc/sysctl.d/99-sysctl.conf");
    reset_settings(&lab);
    lab
}

fn reset_settings(lab: &Lab) {
    lab.sh(&format!("sysctl --quiet --write {IP_FORWARD}=0 {LO_FORWARDING}=0 {TTL}=64"));
}

fn format_plan(settings: &str) -> String {
    format!("steps: {{system: {{uses: system, with: {{sysctl: {{{settings}}}}}}}}}")
}

/// `z` runs first, although its file sorts last.
fn format_two_step_plan(first_settings: &str, second_settings: &str) -> String {
    format!(
        "steps:
           z: {{uses: system, with: {{sysctl: {{{first_settings}}}}}}}
           a: {{uses: system, needs: [z], with: {{sysctl: {{{second_settings}}}}}}}"
    )
}

#[track_caller]
fn assert_values_now_and_at_boot(lab: &Lab, names: &[&str], expected: &str) {
    let read_values = || lab.sh(&format!("sysctl --values {} | xargs", names.join(" ")));
    assert_eq!(read_values(), expected);
    for program in ["/usr/lib/systemd/systemd-sysctl", "sysctl --system"] {
        reset_settings(lab);
        lab.sh(program);
        assert_eq!(read_values(), expected, "{program}");
    }
}

fn plan_order_applies_now_and_at_boot() {
    let lab = create_lab();
    // systemd applies a repeated assignment at the position of the first.
    lab.write("/usr/lib/sysctl.d/10-vendor.conf", format!("{LO_FORWARDING} = 0\n"));
    lab.run(&format_plan(&format!("{IP_FORWARD}: 1, {LO_FORWARDING}: 0"))).ok();
    assert_eq!(
        lab.read("/etc/sysctl.d/zz-bootwright-system.conf"),
        format!("# Written by bootwright.\n{IP_FORWARD} = 1\n{LO_FORWARDING} = 0\n")
    );
    assert_values_now_and_at_boot(&lab, &[IP_FORWARD, LO_FORWARDING], "1 0");
    lab.run_again(&[]).unchanged();
    reset_settings(&lab);
    lab.run(&format_plan(&format!("{LO_FORWARDING}: 0, {IP_FORWARD}: 1"))).ok();
    assert_values_now_and_at_boot(&lab, &[IP_FORWARD, LO_FORWARDING], "1 0");
}

fn reset_setting_is_restored_across_steps() {
    let (general, specific) = (format!("{IP_FORWARD}: 1"), format!("{LO_FORWARDING}: 0"));
    for plan in [format_two_step_plan(&general, &specific), format_two_step_plan(&specific, &general)] {
        let lab = create_lab();
        lab.run(&plan).ok();
        assert_values_now_and_at_boot(&lab, &[IP_FORWARD, LO_FORWARDING], "1 0");
        lab.run_again(&[]).unchanged();
    }
}

fn later_step_overrides_earlier_step_at_boot() {
    let lab = create_lab();
    lab.write_plan(&format_two_step_plan(&format!("{TTL}: 70"), &format!("{TTL}: 80")));
    for _ in 0..2 {
        lab.run_again(&[]).ok();
        assert_values_now_and_at_boot(&lab, &[TTL], "80");
    }
}

fn sysctl_conf_does_not_override_plan() {
    let lab = create_lab();
    lab.write_plan(&format_plan(&format!("{TTL}: 80, {LO_FORWARDING}: 0")));
    for line in [format!("{TTL} = 70"), format!("{IP_FORWARD}=1"), format!("{TTL} = 71")] {
        lab.sh(&format!("echo '{line}' >>/etc/sysctl.conf"));
        lab.run_again(&[]).ok();
        assert_values_now_and_at_boot(&lab, &[TTL, LO_FORWARDING], "80 0");
        assert!(lab.read("/etc/sysctl.conf").contains(&line));
    }
    lab.run_again(&[]).unchanged();
}

fn later_foreign_file_fails_step_before_any_change() {
    let lab = create_lab();
    lab.write("/usr/lib/sysctl.d/zz-site.conf", "net/ipv4/ip_default_ttl = 70\n");
    lab.run(&format_plan(&format!("{TTL}: 80"))).fails("system", "/usr/lib/sysctl.d/zz-site.conf would override");
    assert_eq!(lab.sh(&format!("sysctl --values {TTL}; ls /etc/sysctl.d")), "64\n99-sysctl.conf");
    lab.sh("ln -s /dev/null /etc/sysctl.d/zz-site.conf");
    lab.run_again(&[]).ok();
    assert_values_now_and_at_boot(&lab, &[TTL], "80");
}

fn contradictory_settings_fail_verification() {
    let lab = create_lab();
    let plan = format_plan(&format!("{IP_FORWARD}: 1, net.ipv4.conf.all.forwarding: 0"));
    lab.run(&plan).fails("system", "net.ipv4.ip_forward did not keep the value \"1\"");
    assert!(!lab.exists("/etc/sysctl.d/zz-bootwright-system.conf"));
}
