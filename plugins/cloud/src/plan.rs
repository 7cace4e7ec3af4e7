//! Telling a plan from user-data for another tool. The host compiles this file too, so that both judge alike.

/// A bundle's first line. The version follows it.
pub const BUNDLE_HEADER: &str = "#bootwright-bundle ";

/// How user-data for a shell, cloud-init or Windows starts, in lower case.
const OTHER_TOOLS: [&str; 8] =
    ["#!", "#cloud-config", "#cloud-boothook", "#include", "#part-handler", "#upstart-job", "## template:", "<"];

/// It errs towards yes: a plan with a mistake in it must fail the boot, not pass for no plan.
/// Only ASCII counts, so a plan is known in the wrong encoding too.
pub fn resembles_plan(bytes: &[u8]) -> bool {
    let ascii: String = bytes.iter().filter(|byte| matches!(byte, 1..128)).map(|byte| char::from(*byte)).collect();
    let text = ascii.trim_ascii_start();
    if OTHER_TOOLS.iter().any(|start| text.get(..start.len()).is_some_and(|first| first.eq_ignore_ascii_case(start))) {
        return false;
    }
    let has_key = |key: &str| {
        text.match_indices(key).any(|(at, _)| {
            let before = text[..at].trim_end_matches(['"', '\'', '\\']);
            let after = text[at + key.len()..].trim_start_matches(['"', '\'', '\\', ' ', '\t']);
            after.starts_with(':') && (before.is_empty() || before.ends_with(['\n', '\r', ' ', '\t', '{', ',']))
        })
    };
    text.starts_with(BUNDLE_HEADER) || has_key("steps") || has_key("version") && (has_key("uses") || has_key("include"))
}
