//! Runs `apt-get update`, and attributes each failure to a repository of the plan or to an unrelated source.

use bootwright_sdk::prelude::*;

use crate::source::{Listing, Source};
use crate::tool::{self, Tools};

/// Part of the error for a Release file with a new `Label`, `Origin`, `Codename` or `Suite`.
const RELEASE_CHANGE: &str = "' changed its '";

pub struct UpdateResult {
    /// One item for each source.
    pub source_errors: Vec<Option<Error>>,
    pub unrelated_failures: Vec<String>,
}

pub fn update_indexes(tools: &Tools, sources: &[&Source]) -> Result<UpdateResult> {
    let all_failures = run_update(tools, &[])?;
    let is_unrelated = |failure: &String| !sources.iter().any(|source| concerns_source(failure, source));
    let mut unrelated_failures: Vec<String> =
        all_failures.iter().filter(|failure| is_unrelated(failure)).cloned().collect();
    let mut source_errors = Vec::new();
    for source in sources {
        let mut failures = all_failures.clone();
        failures.retain(|failure| concerns_source(failure, source));
        let has_release_change = failures.iter().any(|failure| failure.contains(RELEASE_CHANGE));
        // A dead source makes apt give up on the other sources of that host.
        if has_release_change || !failures.is_empty() && !unrelated_failures.is_empty() {
            failures.iter().filter(|failure| failure.contains(RELEASE_CHANGE)).for_each(|failure| {
                step::warn(format!("accepting a change: {}", failure.trim_prefix("E: ")));
            });
            failures = update_source(tools, source, has_release_change)?;
        }
        source_errors.push((!failures.is_empty()).then(|| create_source_error(source, &failures)));
    }
    if unrelated_failures.iter().any(|failure| failure.contains(RELEASE_CHANGE)) {
        unrelated_failures.push(
            "To accept the change, list the repository in `repositories`, or run `apt-get update \
             --allow-releaseinfo-change`"
                .into(),
        );
    }
    Ok(UpdateResult { source_errors, unrelated_failures })
}

/// Updates only the files that list `source`. The signature is verified whatever `accepts_release_change` is.
fn update_source(tools: &Tools, source: &Source, accepts_release_change: bool) -> Result<Vec<String>> {
    let mut failures = Vec::new();
    for Listing { path, .. } in &source.listings {
        let source_list = format!("--option=Dir::Etc::SourceList={path}");
        let mut options = vec![&*source_list, "--option=Dir::Etc::SourceParts=/dev/null", "--no-list-cleanup"];
        options.extend(accepts_release_change.then_some("--allow-releaseinfo-change"));
        failures.extend(run_update(tools, &options)?.into_iter().filter(|failure| concerns_source(failure, source)));
    }
    Ok(failures)
}

/// Returns one message for each failure. The exit status is 0 if a source is unreachable, or if its old index is used.
fn run_update(tools: &Tools, options: &[&str]) -> Result<Vec<String>> {
    let output = tools.command(&[&["apt-get", "update", "--quiet"][..], options].concat()).output(&[], None)?;
    let (stdout, stderr) = (output.text(), String::from_utf8_lossy(&output.stderr));
    if output.status != 0 && tool::is_lock_conflict(&stderr) {
        return Err(Error::transient(stderr.trim()));
    }
    let mut failures = Vec::new();
    // `Err:NUMBER URL SUITE FILE`, and the cause on the next line.
    for (line, cause) in stdout.lines().zip(stdout.lines().skip(1)).filter(|(line, _)| line.starts_with("Err:")) {
        failures.push(format!("{}:{cause}", line.split_once(' ').map_or(line, |(_, subject)| subject)));
    }
    // apt repeats each `Err:` line as `Failed to fetch`, in a form that does not separate the URL from the suite.
    let has_fetch_failures = !failures.is_empty();
    let is_failure = |line: &&str| match line.contains("Failed to fetch") || line.contains("Some index files") {
        true => !has_fetch_failures,
        false => line.starts_with("E: "),
    };
    failures.extend(stderr.lines().filter(is_failure).map(String::from));
    Ok(failures)
}

fn concerns_source(failure: &str, source: &Source) -> bool {
    source.listings.iter().any(|Listing { id, path }| {
        let (location, suite) = id.split_once(' ').unwrap_or_default();
        let suite = if suite.is_empty() { "/" } else { suite };
        let is_conflict = failure.contains(&format!("{location}/ {suite}"));
        let is_malformed = failure.contains("Malformed") && failure.contains(path.as_str());
        is_conflict || is_malformed || ['/', ':'].iter().any(|prefix| failure.contains(&format!("{prefix}{id} ")))
    })
}

fn create_source_error(source: &Source, failures: &[String]) -> Error {
    let mut message = format!("repository {}: {}", source.name, failures.join("\n"));
    if tool::is_outage(&message) {
        return Error::transient(message);
    }
    let own_file_name = format!("/bootwright-{}.sources", source.name);
    if let Some(Listing { path, .. }) = source.listings.iter().find(|listing| !listing.path.ends_with(&own_file_name)) {
        message += &format!(
            "\n{path} also lists it, and the key of that entry applies. Remove the entry to use the plan's key"
        );
    }
    Error::failed(message)
}
