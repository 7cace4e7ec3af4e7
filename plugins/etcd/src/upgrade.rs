//! Minor upgrades that need every member at a minimum patch release.

use bootwright_sdk::prelude::*;

use crate::health::Health;
use crate::history::History;
use crate::remote::Remote;
use crate::version::Version;

/// From etcd's upgrade guides: the oldest release of each series that may be upgraded to the next series.
const MINIMUM_VERSIONS: [Version; 2] = [Version(3, 5, 32), Version(3, 6, 11)];

/// `data` is the cluster version in the database.
pub fn check_members(data: Version, binary: Version, history: &History, own: &Health, others: &Remote) -> Result<()> {
    let is_source = |minimum: &Version| minimum.series() == data.series() && data.series() < binary.series();
    let Some(minimum) = MINIMUM_VERSIONS.into_iter().find(is_source) else { return Ok(()) };
    let own_version = history.binary.or_else(|| own.get_version());
    // The cluster version stays behind until the last member is upgraded.
    if own_version.is_some_and(|version| version.series() == binary.series()) {
        return Ok(());
    }
    let (major, minor) = data.series();
    let change = format!("its data is of etcd {major}.{minor}, and the binary is {binary}");
    let required = format!("{minimum} or a later {major}.{minor}");
    let mut versions = vec![("It last ran".to_owned(), own_version)];
    versions.extend(others.contacts.iter().map(|url| format!("The member at {url} runs")).zip(others.get_versions()));
    for (subject, version) in &versions {
        if let Some(version) = version.filter(|version| *version < minimum) {
            return Err(Error::failed(format!(
                "{change}. {subject} {version}: run {required} first, on every member. Nothing was restarted"
            )));
        }
    }
    if versions.iter().any(|(_, version)| version.is_none()) {
        step::warn(format!("{change}: every member should have run {required} first, and not all versions are known"));
    }
    Ok(())
}
