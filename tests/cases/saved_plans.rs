//! Plans, secrets and lock files as people save them, and where they put them. The unit tests of
//! `cases` try each form on every plan and case of the project.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use crate::support::{BOOTWRIGHT, Lab, Reply, Run, Server, probe};

cases! {
    []:
        accents_and_spaces_may_be_in_every_path,
        a_path_that_is_not_utf8_is_refused_or_works,
        pasted_punctuation_is_refused_unless_it_is_quoted,
        a_secret_file_gives_one_value_however_it_is_saved,
        a_lock_file_pins_however_it_is_saved,
        a_files_vars_win_over_an_include_that_was_read_before_it;
}

fn writes(content: &str) -> String {
    format!(
        "steps:\n  a:\n    uses: files\n    with:\n      files:\n        - path: out\n          content: {content}\n"
    )
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn accents_and_spaces_may_be_in_every_path() {
    let lab = Lab::new();
    lab.add_probe();
    lab.write("l'été #1/mon plan.yaml", "version: 1\ninclude: [à part/suite é.yaml]\n");
    lab.write(
        "l'été #1/à part/suite é.yaml",
        lab.fill(
            "
secrets: {word: {file: ../clé 100%}}
steps:
  a: {uses: files, when: once, with: {files: [{path: reçu/un deux, content: '${{ secrets.word }}'}]}}
  b:
    uses: ./gréffon 1.wasm
    needs: a
    allow: {write: [reçu]}
    with: {tries: [[write, \"$DIR/l'été #1/à part/reçu/trois\", ça]]}",
        ),
    );
    lab.write("l'été #1/clé 100%", "sésame");
    fs::rename(lab.path("probe.wasm"), lab.path("l'été #1/à part/gréffon 1.wasm")).unwrap();
    fs::rename(lab.path("state"), lab.path("état 1")).unwrap();
    let run = || lab.bootwright(&["run", "--json", "--state-dir", "état 1", "l'été #1/mon plan.yaml"]);
    run().ok();
    assert_eq!(["un deux", "trois"].map(|name| lab.read(&format!("l'été #1/à part/reçu/{name}"))), ["sésame", "ça"]);
    assert!(lab.exists("état 1/v1/steps/a/done"));
    run().unchanged();
}

fn a_path_that_is_not_utf8_is_refused_or_works() {
    let lab = Lab::new();
    let latin1 = lab.dir().join(OsStr::from_bytes(b"caf\xe9"));
    lab.write_plan(&writes("x"));
    fs::create_dir(&latin1).unwrap();
    fs::copy(lab.path("plan.yaml"), latin1.join("plan.yaml")).unwrap();
    fs::write(latin1.join("a.test.yaml"), "version: 1\nplan: plan.yaml\n").unwrap();
    for command in ["run", "check", "lock"] {
        let mut bootwright = lab.command(BOOTWRIGHT);
        Run::of(bootwright.args([command, "--state-dir", "state", "plan.yaml"]).current_dir(&latin1))
            .refused("caf\\xE9/plan.yaml\" is not UTF-8");
    }
    assert!(lab.test(&[]).exits(2).stdout.contains("is not UTF-8"));
    assert_eq!(lab.sh("find . -mindepth 1 | wc -l"), "4");
    Run::of(lab.command(BOOTWRIGHT).args(["run", "plan.yaml", "--state-dir"]).arg(latin1.join("state"))).ok();
    assert!(lab.exists("out") && latin1.join("state/v1/last-run.json").exists());
}

fn pasted_punctuation_is_refused_unless_it_is_quoted() {
    let lab = Lab::new();
    for (content, cause) in [
        ("“x”", "plan.yaml:8:20: “ is a typographic quote"),
        ("‘x’", "‘ is a typographic quote"),
        ("“a: b”", "typographic quote"),
        ("x\u{a0}", "no-break or invisible space (U+00A0)"),
        ("x\u{a0}# a remark", "(U+00A0)"),
        ("\"one\\ \n            two\"", "plan.yaml:8:1: white space follows the `\\`"),
        ("\u{200b}x", "(U+200B)"),
        ("|\n            \x1b[1m", "holds U+001B: remove it, or write it as \\u001b in double quotes"),
    ] {
        lab.run(&writes(content)).refused(cause);
    }
    assert_eq!(lab.sh("ls"), "plan.yaml");
    for (content, meant) in [
        ("'“x”\u{a0}'", "“x”\u{a0}"),
        ("\"one\\\r\n            two\" # \\ ", "onetwo"),
        ("l’été, dit “il”\u{a0}!", "l’été, dit “il”\u{a0}!"),
        ("|\n            “x” \t\n", "“x” \t\n"),
    ] {
        lab.run(&writes(content)).ok();
        assert_eq!(lab.read("out"), meant);
    }
}

fn a_secret_file_gives_one_value_however_it_is_saved() {
    let lab = Lab::new();
    lab.write_plan(&format!("secrets: {{word: {{file: word}}}}\n{}", writes("<${{ secrets.word }}>")));
    for saved in [utf16("sésame\r\n"), b"s\0e\0".into()] {
        lab.write("word", saved);
        lab.run_again(&[]).fails("a", "secret word: it is not UTF-8");
    }
    assert!(!lab.exists("out"));
    for saved in ["sésame", "sésame\n", "sésame\r\n", "\u{feff}sésame\r\n\r\n"] {
        lab.write("word", saved);
        lab.run_again(&[]).ok();
        assert_eq!(lab.read("out"), "<sésame>", "{saved:?}");
    }
}

fn a_lock_file_pins_however_it_is_saved() {
    let lab = Lab::new();
    lab.add_probe();
    let server = Server::start(&lab, |_| Reply::new(200, fs::read(probe()).unwrap()));
    lab.write_plan(&format!("steps: {{a: {{uses: '{}'}}}}", server.url("/a.wasm")));
    lab.bootwright(&["lock", "--vendor", "--state-dir", "state", "plan.yaml"]).ok();
    let (clean, requests) = (lab.read("plan.lock"), server.requests().len());
    let check = |saved: &[u8]| {
        lab.write("plan.lock", saved);
        lab.bootwright(&["check", "--state-dir", "state", "plan.yaml"])
    };
    let expected = check(clean.as_bytes()).ok().stdout;
    let windows = format!("\u{feff}{}", clean.replace('\n', " \r\n"));
    for saved in [windows, clean.replace("  ", "\t"), clean.replace(['\n', ' '], "").replace('/', "\\/")] {
        assert_eq!(check(saved.as_bytes()).ok().stdout, expected, "{saved}");
    }
    check(&utf16(&clean)).refused("plan.lock: line 1 is not UTF-8");
    check(format!("<<<<<<< HEAD\n{clean}").as_bytes()).refused("plan.lock is damaged (expected value at line 1");
    assert_eq!(server.requests().len(), requests);
}

fn a_files_vars_win_over_an_include_that_was_read_before_it() {
    let lab = Lab::new();
    lab.write("common.yaml", "vars: {size: small}");
    lab.write("web.yaml", "include: common.yaml");
    lab.write("db.yaml", "include: common.yaml\nvars: {size: large}");
    lab.write("cache.yaml", "include: common.yaml\nvars: {size: tiny}");
    let plan = |include| format!("include: {include}\n{}", writes("${{ vars.size }}"));
    lab.run(&plan("[db.yaml, cache.yaml]")).refused("cache.yaml:2:8: the var `size` is also defined at db.yaml:2");
    assert!(!lab.exists("out"));
    for include in ["[db.yaml, web.yaml]", "[web.yaml, db.yaml]", "[common.yaml, db.yaml]"] {
        lab.run(&plan(include)).ok();
        assert_eq!(lab.read("out"), "large", "{include}");
    }
}
