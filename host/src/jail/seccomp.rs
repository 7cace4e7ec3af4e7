//! Small filters of system calls.

use std::collections::BTreeMap;
use std::io;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

/// Its number is the same on every architecture.
const FCHMODAT2: i64 = 452;

#[cfg(target_arch = "x86_64")]
mod legacy {
    pub const WITH_MODE: [(i64, u8); 4] =
        [(libc::SYS_chmod, 1), (libc::SYS_open, 2), (libc::SYS_creat, 1), (libc::SYS_mknod, 1)];
    pub const CHOWN: [i64; 2] = [libc::SYS_chown, libc::SYS_lchown];
    /// The x32 calls are the same calls, by numbers with this bit.
    pub const NUMBERINGS: [i64; 2] = [0, 0x4000_0000];
}

#[cfg(not(target_arch = "x86_64"))]
mod legacy {
    pub const WITH_MODE: [(i64, u8); 0] = [];
    pub const CHOWN: [i64; 0] = [];
    pub const NUMBERINGS: [i64; 1] = [0];
}

/// The calls that match a rule, or that have none, return `errno` and do nothing.
fn answer(errno: i32, calls: impl IntoIterator<Item = (i64, Vec<SeccompRule>)>) -> io::Result<()> {
    let numbered = |(call, rules): (i64, Vec<_>)| legacy::NUMBERINGS.map(|bit| (call | bit, rules.clone()));
    let rules: BTreeMap<_, _> = calls.into_iter().flat_map(numbered).collect();
    let compile = || {
        let arch = std::env::consts::ARCH.try_into()?;
        BpfProgram::try_from(SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(errno as u32), arch)?)
    };
    seccompiler::apply_filter(&compile().map_err(io::Error::other)?).map_err(io::Error::other)
}

/// A setuid file in a granted tree would be one outside the jail too.
pub fn forbid_setuid_files() -> io::Result<()> {
    let with_mode =
        [(libc::SYS_fchmod, 1), (libc::SYS_fchmodat, 2), (FCHMODAT2, 2), (libc::SYS_openat, 3), (libc::SYS_mknodat, 2)];
    let has_bit = |argument, bit| {
        SeccompRule::new(vec![SeccompCondition::new(
            argument,
            SeccompCmpArgLen::Dword,
            SeccompCmpOp::MaskedEq(bit),
            bit,
        )?])
    };
    let calls = with_mode.into_iter().chain(legacy::WITH_MODE);
    let calls = calls.map(|(call, argument)| Ok((call, vec![has_bit(argument, 0o4000)?, has_bit(argument, 0o2000)?])));
    answer(libc::EPERM, calls.collect::<Result<Vec<_>, seccompiler::BackendError>>().map_err(io::Error::other)?)?;
    // The first two take a mode where a filter cannot see it, and programs do without them. The
    // kernel's key rings belong to the user, whatever the namespace.
    let absent =
        [libc::SYS_openat2, libc::SYS_io_uring_setup, libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key];
    answer(libc::ENOSYS, absent.map(|call| (call, Vec::new())))
}

/// Without Landlock, a program could otherwise mount filesystems in a user namespace of its own.
pub fn forbid_mounts() -> io::Result<()> {
    use libc::*;
    let calls = [
        SYS_mount,
        SYS_umount2,
        SYS_pivot_root,
        SYS_move_mount,
        SYS_open_tree,
        SYS_fsopen,
        SYS_fspick,
        SYS_mount_setattr,
    ];
    answer(EPERM, calls.map(|call| (call, Vec::new())))
}

/// With one user mapped there is no other to become or to give a file to, so these calls only seem to work.
pub fn pretend_to_change_owners() -> io::Result<()> {
    use libc::*;
    let calls = [
        SYS_fchown,
        SYS_fchownat,
        SYS_setuid,
        SYS_setgid,
        SYS_setreuid,
        SYS_setregid,
        SYS_setresuid,
        SYS_setresgid,
        SYS_setgroups,
    ];
    answer(0, calls.into_iter().chain(legacy::CHOWN).map(|call| (call, Vec::new())))
}
