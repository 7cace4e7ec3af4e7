//! Man pages and completions, in the programs that read them.

use std::path::Path;

use crate::support::installing::block;
use crate::support::{BOOTWRIGHT, Lab, Need, assert_contains};

cases! {
    [Need::Program("mandoc")]: each_command_has_a_man_page_that_formats;
    []: bash_completes;
    [Need::Program("fish")]: fish_completes;
    [Need::Program("zsh")]: zsh_completes;
}

/// With what the docs install, in a home of its own.
fn installed() -> Lab {
    let lab = Lab::new();
    let bin = Path::new(BOOTWRIGHT).parent().unwrap().display();
    lab.sh(&format!("HOME=$DIR PATH='{bin}':$PATH\n{}", block("From source", "sh")));
    lab
}

fn each_command_has_a_man_page_that_formats() {
    let lab = installed();
    assert_eq!(lab.sh("mandoc -T lint -W error .local/share/man/man1/*"), "");
    let page = |name: &str| lab.sh(&format!("mandoc -T ascii .local/share/man/man1/{name}.1 | sed 's/.\\x08//g'"));
    let (top, help) = (page("bootwright"), lab.bootwright(&["--help"]).ok().stdout);
    let listed = help.split_once("Commands:\n").unwrap().1.lines().map_while(|line| line.split_whitespace().next());
    for command in listed.filter(|command| *command != "help") {
        assert_contains(&top, &format!("bootwright-{command}(1)"));
        assert_contains(&page(&format!("bootwright-{command}")), &format!("bootwright {command}"));
    }
    assert_contains(&top, "Exit status: 0 success");
    assert_contains(&page("bootwright-run"), "--dry-run");
    assert_contains(&page("bootwright-plugin-list"), "--markdown");
}

/// What is typed, and the one word that its last can become.
const LINES: [(&str, &str); 4] = [
    ("user-d", "user-data"),
    ("run --dry", "--dry-run"),
    ("plugin ins", "inspect"),
    ("user-data --cloud het", "hetzner"),
];

fn bash_completes() {
    let lab = installed();
    for (typed, word) in LINES {
        let script = format!(
            "source .local/share/bash-completion/completions/bootwright
             COMP_WORDS=(bootwright {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             function=$(complete -p bootwright | sed 's/.*-F //; s/ .*//')
             $function bootwright \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"
             echo \"${{COMPREPLY[@]}}\""
        );
        assert_eq!(lab.sh(&script), word);
    }
}

fn fish_completes() {
    let lab = Lab::new();
    lab.write("it.fish", lab.bootwright(&["completions", "fish"]).ok().stdout);
    for (typed, word) in LINES {
        let fish = format!("HOME=$DIR fish --no-config -c 'source it.fish; complete -C \"bootwright {typed}\"'");
        assert_eq!(lab.sh(&format!("{fish} | cut -f1")), word);
    }
}

/// zsh completes only in its line editor, so this types into one, with a tab, and runs the line.
fn zsh_completes() {
    let lab = Lab::new();
    lab.write("functions/_bootwright", lab.bootwright(&["completions", "zsh"]).ok().stdout);
    lab.write(
        ".zshrc",
        "fpath+=($PWD/functions); autoload compinit; compinit -u -D; bootwright() { echo $@[-1] >>words }",
    );
    let keys: String = LINES.iter().map(|(typed, _)| format!("zpty -w it $'bootwright {typed}\\t'\n")).collect();
    lab.write("type.zsh", format!("zmodload zsh/zpty\nzpty it zsh -d -i\n{keys}zpty -w it exit\nzpty -r it"));
    lab.sh("ZDOTDIR=$DIR TERM=xterm timeout 60 zsh -f type.zsh");
    assert_eq!(Vec::from_iter(lab.read("words").lines()), LINES.map(|(_, word)| word));
}
