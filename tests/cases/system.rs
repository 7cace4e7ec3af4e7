//! The `system` step. Host names and network sysctls are real, in the lab's namespaces; modules and
//! swap belong to the whole kernel, and have stand-ins.

use serde_json::json;

use crate::support::{Lab, Need, assert_contains};

cases! {
    []:
        names_that_would_escape_their_file_are_refused,
        try_simulates_the_kernel_and_says_so;
    [Need::Root]:
        settings_hold_now_and_are_stored_for_a_boot,
        what_the_kernel_refuses_is_not_stored,
        hostname_resolves_and_replaces_previous_name,
        allow_block_without_optional_paths_is_accepted,
        a_machine_id_is_made_once,
        modules_are_loaded_and_swap_stays_off,
        a_setting_outside_the_allow_block_is_refused;
}

const SYSCTLS: &str = "/etc/sysctl.d/zz-bootwright-system.conf";

fn plan(with: &str) -> String {
    format!("steps: {{system: {{uses: system, with: {with}}}}}")
}

fn names_that_would_escape_their_file_are_refused() {
    let lab = Lab::new();
    for (with, reason) in [
        (r#"{hostname: "a\nb"}"#, "is no host name"),
        ("{sysctl: {net/../../x: 1}}", "is no sysctl"),
        (r#"{sysctl: {net.ipv4.ip_forward: "1\nkernel.panic = 1"}}"#, "a value is one line"),
    ] {
        lab.write_plan(&plan(with));
        lab.bootwright(&["check", "plan.yaml"]).refused(reason);
    }
}

fn try_simulates_the_kernel_and_says_so() {
    let lab = Lab::new();
    lab.write_plan(&plan("{sysctl: {net.nonesuch.setting: 7}, modules: [nonesuch]}"));
    let run = lab.bootwright(&["try", "--json", "plan.yaml", "--", "cat", SYSCTLS]).ok();
    assert_contains(&run.stderr, "net.nonesuch.setting = 7\n");
    let simulated = run.json()["simulated"].to_string();
    assert_contains(&simulated, "the kernel setting /proc/sys/net/nonesuch/setting = 7");
    assert_contains(&simulated, "loading the kernel module nonesuch");
}

fn settings_hold_now_and_are_stored_for_a_boot() {
    let lab = Lab::isolated();
    let with =
        "{hostname: node-1.example., sysctl: {net.ipv4.ip_default_ttl: 0x4d, net/ipv4/ip_local_port_range: 2000 3000}}";
    assert_eq!(lab.run(&plan(with)).ok().output("system", "hostname"), "node-1.example");
    assert_eq!([lab.sh("uname -n"), lab.read("/etc/hostname")], ["node-1.example", "node-1.example\n"]);
    assert_eq!(lab.sh("cat /proc/sys/net/ipv4/{ip_default_ttl,ip_local_port_range} | xargs"), "77 2000 3000");
    assert_contains(&lab.read(SYSCTLS), "net.ipv4.ip_default_ttl = 0x4d\nnet/ipv4/ip_local_port_range = 2000 3000\n");
    lab.run_again(&[]).unchanged();
    lab.sh("echo 64 >/proc/sys/net/ipv4/ip_default_ttl");
    assert_eq!(
        [lab.run_again(&[]).ok().status("system"), lab.sh("cat /proc/sys/net/ipv4/ip_default_ttl")],
        ["changed", "77"]
    );
    lab.run(&plan(&format!("{{hostname: short.{}.internal}}", "c".repeat(60)))).ok();
    assert_eq!((&*lab.sh("uname -n"), lab.exists(SYSCTLS)), ("short", false));
}

fn what_the_kernel_refuses_is_not_stored() {
    let lab = Lab::isolated();
    lab.stand_in_for_the_kernel();
    lab.run(&plan("{sysctl: {net.ipv4.ip_default_ttl: many}}"))
        .fails("system", "ip_default_ttl to \"many\": Invalid argument");
    lab.run(&plan("{sysctl: {net.nonesuch.x: 1}}")).fails("system", "this kernel has no /proc/sys/net/nonesuch/x");
    lab.run(&plan("{modules: [nonesuch]}")).fails("system", "Module nonesuch not found");
    lab.run(&plan("{modules: [--remove]}")).fails("system", "is no module's name");
    assert!(!lab.exists(SYSCTLS) && !lab.exists("/etc/modules-load.d/zz-bootwright-system.conf"));
}

fn hostname_resolves_and_replaces_previous_name() {
    let lab = Lab::isolated();
    let original_hosts = "127.0.0.1 localhost\n192.0.2.7 listed # node-1\n";
    lab.write("/etc/hosts", original_hosts);
    lab.run(&plan("{hostname: node-1.example}")).ok();
    assert_eq!(lab.sh("getent -s files hosts node-1 | xargs"), "127.0.1.1 node-1.example node-1");
    lab.run_again(&[]).unchanged();
    lab.run(&plan("{hostname: node-2}")).ok();
    assert_eq!(lab.read("/etc/hosts"), format!("{original_hosts}127.0.1.1 node-2 # bootwright\n"));
    lab.run(&plan("{hostname: listed}")).ok();
    assert_eq!(lab.read("/etc/hosts"), original_hosts);
}

fn allow_block_without_optional_paths_is_accepted() {
    let lab = Lab::isolated();
    let paths = [
        SYSCTLS,
        "/etc/modules-load.d/zz-bootwright-system.conf",
        "/etc/hostname",
        "/proc/sys/kernel/hostname",
        "/proc/sys/net/ipv4/conf/lo/forwarding",
    ];
    let with = json!({"hostname": "node-1", "sysctl": {"net.ipv4.conf.lo.forwarding": 1}});
    let step = json!({"uses": "system", "with": with, "allow": {"write": paths}});
    assert_contains(&lab.run(&format!("steps: {{system: {step}}}")).ok().stderr, "add `write: [/etc/hosts]`");
    assert_contains(&lab.read(SYSCTLS), "lo.forwarding = 1");
}

fn a_machine_id_is_made_once() {
    let lab = Lab::isolated();
    lab.sh("rm -f /etc/machine-id /var/lib/dbus/machine-id; echo uninitialized >/etc/machine-id");
    lab.run(&plan("{machine-id: true}")).ok();
    assert_eq!(hex::decode(lab.read("/etc/machine-id").strip_suffix('\n').unwrap()).unwrap().len(), 16);
    lab.run_again(&[]).unchanged();
}

fn modules_are_loaded_and_swap_stays_off() {
    let lab = Lab::isolated();
    lab.stand_in_for_the_kernel();
    lab.write("/etc/fstab", "/dev/a /swap ext4 rw 0 1\r\n#/old none swap sw\n/swapfile\tnone\tswap\tsw 0 0");
    lab.run(&plan("{modules: [overlay, br_netfilter], swap: off}")).ok();
    lab.run(&plan("{modules: [overlay, br_netfilter], swap: false}")).unchanged();
    assert_eq!(lab.read("kernel.log"), "modprobe overlay\nmodprobe br_netfilter\nswapoff --all\n");
    assert_eq!(
        lab.read("/etc/fstab"),
        "/dev/a /swap ext4 rw 0 1\r\n#/old none swap sw\n# /swapfile\tnone\tswap\tsw 0 0"
    );
    assert_contains(&lab.read("/etc/modules-load.d/zz-bootwright-system.conf"), "\noverlay\nbr_netfilter\n");
    assert_eq!(lab.read("/etc/systemd/system/swap.target"), "");
}

fn a_setting_outside_the_allow_block_is_refused() {
    let lab = Lab::isolated();
    let step =
        json!({"uses": "system", "with": {"sysctl": {"net.ipv4.ip_default_ttl": 9}}, "allow": {"write": ["/etc"]}});
    lab.run(&format!("steps: {{system: {step}}}")).refused("write: [/proc/sys/net/ipv4/ip_default_ttl]");
    assert_ne!(lab.sh("cat /proc/sys/net/ipv4/ip_default_ttl"), "9");
}
