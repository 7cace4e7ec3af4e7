//! The address that the API server advertises.

use bootwright_cluster::{Endpoint, Flags};
use bootwright_sdk::prelude::*;

/// These lie in a process's own directory, which only a program can read.
const LIST_ROUTES: [&str; 3] = ["cat", "/proc/net/route", "/proc/net/ipv6_route"];

pub fn grant(grants: Grants) -> Grants {
    grants.run_safe(LIST_ROUTES)
}

/// The API server advertises the address of the default route. It will not start without one, nor publish
/// a loopback address as the endpoint of the `kubernetes` service.
pub fn settle(flags: &mut Flags, listener: &Endpoint) -> Result<()> {
    let listens_on_all = listener.dialled() != *listener;
    if listens_on_all && !flags.has("advertise-address") && !has_default_route()? {
        step::info("there is no default route, so pods cannot reach the API server: set the flag advertise-address");
        flags.set("advertise-address", "127.0.0.1");
    }
    let advertised = Endpoint { host: flags.get("advertise-address").unwrap_or(&listener.host).into(), ..*listener };
    if advertised.is_loopback() && !flags.names().any(|name| name == "endpoint-reconciler-type") {
        flags.set("endpoint-reconciler-type", "none");
    }
    Ok(())
}

fn has_default_route() -> Result<bool> {
    // The status is not 0 on a machine without IPv6.
    let tables = Command::new(LIST_ROUTES).output(&[], None)?.text();
    Ok(tables.lines().any(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "00000000", _, _, _, _, _, "00000000", _, _, _] => true,
        [_, "00", _, _, _, _, _, _, _, interface] => interface != "lo",
        _ => false,
    }))
}
