//! Ubuntu's AppArmor restriction of unprivileged user namespaces.

use crate::error::Error;

const RESTRICTION_SYSCTL: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";

/// Returns a function that adds the remedy to a setup error if the restriction applies to this process.
///
/// The kernel creates the namespace and then denies its capabilities, so any later call may be the one that fails.
/// The sysctl is read now, because /proc may be unavailable by then.
pub fn prepare_remedy() -> impl Fn(Error) -> Error {
    let is_restricted = !rustix::process::geteuid().is_root()
        && std::fs::read_to_string(RESTRICTION_SYSCTL).is_ok_and(|value| value.trim() == "1");
    move |error| {
        if !is_restricted {
            return error;
        }
        let (cause, _) = error.message.split_once(". Run as root").unwrap_or((&error.message, ""));
        let message = format!(
            "{cause}. AppArmor restricts user namespaces (kernel.apparmor_restrict_unprivileged_userns=1). Run as \
             root, or load bootwright's AppArmor profile: install the .deb, or copy share/bootwright/apparmor/bootwright \
             from the tarball to /etc/apparmor.d and run `apparmor_parser --replace /etc/apparmor.d/bootwright`"
        );
        Error::new(error.kind, message)
    }
}
