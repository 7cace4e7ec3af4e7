//! What the docs say outside fenced blocks: links, paths, commands and options.

use std::collections::BTreeSet;
use std::path::Path;

use super::block::source;
use super::page::Page;
use crate::support::{Lab, repository};

cases! {
    []:
        links_and_paths_lead_somewhere,
        the_readme_lists_every_page,
        inline_commands_are_the_real_ones,
        every_command_and_option_is_in_the_docs,
        a_page_that_is_wrong_is_found_out;
}

#[track_caller]
fn assert_none(faults: impl Iterator<Item = String>) {
    let faults: Vec<String> = faults.collect();
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

fn dead_ends(page: &Page) -> Vec<String> {
    let leads_somewhere = |link: &str| {
        let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
        let path = if file.is_empty() { page.path.clone().into() } else { Path::new(&page.path).with_file_name(file) };
        repository().join(&path).exists()
            && (anchor.is_empty() || Page::read(path.to_str().unwrap()).anchors.iter().any(|known| known == anchor))
    };
    let links = page.links.iter().filter(|(_, link)| !link.contains("://") && !leads_somewhere(link));
    let is_ours = |path: &str| {
        ["docs/", "examples/", "host/", "packaging/", "plugins/", "scripts/", "tests/", "wit/"]
            .iter()
            .any(|top| path.starts_with(top))
            && !["NAME", "*", " "].iter().any(|part| path.contains(part))
    };
    let paths = page.spans.iter().filter(|(_, path)| is_ours(path) && !repository().join(path).exists());
    links.chain(paths).map(|(place, target)| format!("{place}: there is no {target}")).collect()
}

fn links_and_paths_lead_somewhere() {
    assert_none(Page::all().iter().flat_map(dead_ends));
}

fn the_readme_lists_every_page() {
    let links = Page::read("README.md").links;
    let is_unlisted = |path: &String| path.starts_with("docs/") && !links.iter().any(|(_, link)| link == path);
    assert_none(Page::all().into_iter().map(|page| page.path).filter(is_unlisted));
}

/// The first words of the lines under a heading of `--help`.
fn listed(help: &str, heading: &str) -> Vec<String> {
    let lines = help.lines().skip_while(|line| *line != heading).skip(1).take_while(|line| line.starts_with(' '));
    lines.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help").map(Into::into).collect()
}

/// A value for each placeholder that the parser would refuse.
fn sample(word: &str) -> &str {
    match word {
        "NAME=VALUE" => "a=b",
        "oci://HOST/REPOSITORY:TAG" => "oci://registry.example/a:1",
        "URL" => "https://mirror.example/a",
        "DIR" | "/mnt/image" => ".",
        "SHELL" => "bash",
        _ => word,
    }
}

/// With `--help` at its end, a command is parsed and not run.
fn wrong_commands(lab: &Lab, page: &Page) -> Vec<String> {
    let commands = listed(&lab.bootwright(&["--help"]).ok().stdout, "Commands:");
    let dev = source("dev");
    let fault = |(place, span): &(String, String)| {
        let plain = span.replace(['[', ']', '…'], "");
        let words: Vec<&str> = plain
            .split_whitespace()
            .skip_while(|word| *word == "sudo")
            .take_while(|word| !["--", "|"].contains(word) && !word.starts_with('>'))
            .collect();
        let arguments = match &words[..] {
            ["./dev", command, ..] => {
                return (!dev.contains(&format!("\n  {command} "))).then(|| format!("{place}: there is no {span}"));
            }
            ["bootwright"] | ["bootwright", "COMMAND" | "__launch", ..] => return None,
            ["bootwright", arguments @ ..] => arguments,
            [command, _, ..] if commands.iter().any(|known| known == command) => &words[..],
            _ => return None,
        };
        let mut arguments: Vec<&str> = arguments.iter().copied().map(sample).collect();
        arguments.push("--help");
        let run = lab.bootwright(&arguments);
        // Prose may name an option without its value.
        (run.code != Some(0) && !run.stderr.contains("a value is required for"))
            .then(|| format!("{place}: {span}: {}", run.stderr))
    };
    page.spans.iter().filter_map(fault).collect()
}

fn inline_commands_are_the_real_ones() {
    let lab = Lab::new();
    assert_none(Page::all().iter().flat_map(|page| wrong_commands(&lab, page)));
}

/// The names of the commands below this one, and all their options.
fn vocabulary(lab: &Lab, command: &[&str]) -> BTreeSet<String> {
    let help = lab.bootwright(&[command, &["--help"]].concat()).ok().stdout;
    let options = help
        .lines()
        .filter(|line| line.trim_start().starts_with('-'))
        .filter_map(|line| line.split_whitespace().find(|word| word.starts_with("--")));
    let mut words: BTreeSet<String> = options.map(Into::into).collect();
    for name in listed(&help, "Commands:") {
        words.extend(vocabulary(lab, &[command, &[&name]].concat()));
        words.insert(name);
    }
    words
}

fn every_command_and_option_is_in_the_docs() {
    let (real, pages) = (vocabulary(&Lab::new(), &[]), Page::all());
    let said: BTreeSet<&str> =
        pages.iter().flat_map(|page| &page.spans).flat_map(|(_, span)| span.split([' ', '[', ']'])).collect();
    assert_none(real.iter().filter(|word| !said.contains(word.as_str())).map(|word| format!("no page has {word}")));

    let of_the_commands = pages.iter().filter(|page| ["docs/commands.md", "docs/boot.md"].contains(&&*page.path));
    let is_unknown = |span: &str| {
        span.split(' ').next().is_some_and(|word| word.starts_with("--") && word != "--" && !real.contains(word))
    };
    let unknown = of_the_commands.flat_map(|page| &page.spans).filter(|(_, span)| is_unknown(span));
    assert_none(unknown.map(|(place, span)| format!("{place}: there is no option {span}")));
}

fn a_page_that_is_wrong_is_found_out() {
    let text = "[a](plans.md#grants) [b](plans.md#grunts) [c](none.md) `host/none`\n\
                `bootwright run --watch plan.yaml` `bootwright run --wotch` `status --wet` `./dev fly`\n\n\
                ```sh\ntrue\n```\n\n```yaml\nsteps: {a: {uses: files}}\n```\n";
    let page = Page::parse("docs/new.md", text);
    assert_eq!(
        dead_ends(&page),
        ["plans.md#grunts", "none.md", "host/none"].map(|target| format!("docs/new.md:1: there is no {target}"))
    );
    assert_eq!(wrong_commands(&Lab::new(), &page).len(), 3);
    assert_eq!(page.uncovered(), ["docs/new.md:4"]);
}
