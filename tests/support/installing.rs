//! `docs/installing.md`, for the cases that follow it.

/// The first block in this language below the heading.
pub fn block(heading: &str, language: &str) -> &'static str {
    let section = include_str!("../../docs/installing.md").split_once(&format!("\n## {heading}\n")).unwrap().1;
    section.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
}
