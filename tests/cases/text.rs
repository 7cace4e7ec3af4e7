//! Whatever a value holds, it arrives intact or is refused. Each place is read back by the real program that reads it.

use serde_json::{Value as Json, json};

use crate::support::{BOOTABLE, Lab, LoopDevice, Need, Reply, Run, Server, assert_contains, probe, wait_until};

cases! {
    []:
        in_arguments_variables_and_input,
        in_a_header,
        on_a_terminal,
        in_a_plugins_description;
    [Need::Program("xmllint")]:
        in_the_timeline;
    [Need::Root, BOOTABLE]:
        in_a_unit,
        in_a_sysctl_file,
        in_fstab;
}

const TEXTS: [&str; 22] = [
    "a b",
    "say \"hi\"",
    "one \" quote",
    "it's",
    "%h %% %",
    "$HOME ${X} $(id) `id`",
    "${{ vars.x }}",
    "-rf",
    "--help=x",
    "a\nExecStartPost=/bin/false",
    "a\r\nX-Other: 1",
    "a\rb",
    "tab\there",
    "back\\nslash",
    "last\\",
    "last ",
    "a #b ;c",
    ";",
    "*?[a]~",
    "é\u{2028}\u{202e}😀",
    "\x1b[2J\x07\u{9b}0m",
    "</text><script>&amp;]]>",
];

/// A plan whose steps see the text as `${{ vars.text }}`.
fn write_plan(lab: &Lab, text: &str, steps: Json) {
    lab.write(
        "plan.yaml",
        json!({"version": 1, "vars": {"text": text.replace("${{", "$${{")}, "steps": steps}).to_string(),
    );
}

const TEXT: &str = "${{ vars.text }}";

/// Whether the run was refused, which it may be only for one of these reasons.
#[track_caller]
fn is_refused(run: &Run, text: &str, reasons: &[&str]) -> bool {
    assert!(
        run.code == Some(0) || reasons.iter().any(|reason| run.stderr.contains(reason)),
        "{text:?}\n{}",
        run.stderr
    );
    run.code != Some(0)
}

fn in_arguments_variables_and_input() {
    let lab = Lab::new();
    let with = json!({
        "command": ["sh", "-c", "printf '%s|' \"$1\" \"$VALUE\" \"${PWD##*/}\"; cat; echo .", "sh", TEXT],
        "env": {"VALUE": TEXT}, "stdin": TEXT, "cwd": format!("in/{TEXT}"),
    });
    for text in TEXTS {
        std::fs::create_dir_all(lab.path("in").join(text)).unwrap();
        let allow = json!({"run": [["sh", "**"]], "read": ["in"]});
        write_plan(
            &lab,
            text,
            json!({"loose": {"uses": "exec", "with": with}, "confined": {"uses": "exec", "with": with, "allow": allow}}),
        );
        let run = lab.run_again(&[]).ok();
        let expected = format!("{text}|{text}|{}|{text}.", text.rsplit('/').next().unwrap());
        assert_eq!([run.output("loose", "stdout"), run.output("confined", "stdout")], [&*expected; 2]);
    }
}

fn in_a_header() {
    let lab = Lab::new();
    let server = Server::start(&lab, |_| Reply::new(200, ""));
    for text in TEXTS {
        let sent = server.requests().len();
        write_plan(
            &lab,
            text,
            json!({"hook": {"uses": "webhook", "with": {"url": server.url("/"), "headers": {"X-Text": TEXT}, "json": [TEXT]}}}),
        );
        if is_refused(&lab.run_again(&[]), text, &["holds a line break or a control character"]) {
            assert!(server.requests().len() == sent && text.contains(|c: char| c.is_control()), "{text:?}");
            continue;
        }
        let request = &server.requests()[sent];
        // Space around a value is no part of it.
        assert_eq!((request.header("x-text"), request.header("x-other")), (Some(text.trim()), None));
        assert_eq!(serde_json::from_slice::<Json>(&request.body).unwrap(), json!([text]));
    }
}

/// A plan that shows the text in a path, a diff, a command, a log line and an error.
fn write_talkative_plan(lab: &Lab, text: &str) {
    let steps = json!({
        "write": {"uses": "files", "with": {"files": [{"path": format!("out/{TEXT}"), "content": TEXT}]}},
        "fail": {"uses": "exec", "with": {"command": ["sh", "-c", "printf %s \"$0\" >&2; exit 1", TEXT]}},
    });
    write_plan(lab, text, steps);
}

fn on_a_terminal() {
    let (lab, text) = (Lab::new(), TEXTS.concat());
    write_talkative_plan(&lab, &text.replace('/', ""));
    lab.write("wrong.yaml", json!({"version": 1, "steps": {"one": {"uses": text, &text: 1}}}).to_string());
    let case = json!({"version": 1, "plan": "plan.yaml", "expect": {"files": {"/absent": {"content": text}}}});
    lab.write("\x1b[2J.test.yaml", case.to_string());
    for command in [
        &["check", "plan.yaml"][..],
        &["check", "--json", "plan.yaml"],
        &["check", "wrong.yaml"],
        &["check", "\x1b[2J"],
        &["run", "--dry-run", "--state-dir", "state", "plan.yaml"],
        &["try", "plan.yaml"],
        &["run", "--verbose", "--state-dir", "state", "plan.yaml"],
        &["run", "--json", "--state-dir", "state", "plan.yaml"],
        &["status", "--state-dir", "state"],
        &["status", "--json", "--state-dir", "state"],
        &["test", "."],
    ] {
        let run = lab.bootwright(command);
        let shown = run.stdout + &run.stderr;
        assert_contains(&shown, "[2J");
        let steers = |c: char| c.is_control() && c != '\n' && c != '\t' || c == '\u{202e}';
        assert!(!shown.contains(steers), "{command:?} printed {shown:?}");
        assert!(!shown.contains("\nExecStartPost"), "{command:?} let a value start a line:\n{shown}");
    }
}

fn in_a_plugins_description() {
    let (lab, module) = (Lab::new(), std::fs::read(probe()).unwrap());
    let (plain, odd) = ("Tries things.", "Tries \u{9b}2J\u{202e}");
    lab.write("odd.wasm", super::authoring::replaced(&module, plain, odd));
    assert_contains(&lab.bootwright(&["plugin", "inspect", "./odd.wasm"]).ok().stdout, "Tries \\u{9b}2J\\u{202e}");
    let run = lab.bootwright(&["plugin", "inspect", "./odd.wasm", "--json"]).ok();
    assert!(run.stdout.is_ascii(), "{}", run.stdout);
    assert_eq!(run.json()["config"]["description"], odd);
}

fn in_the_timeline() {
    let lab = Lab::new();
    for text in TEXTS.into_iter().chain(["\u{ffff}\x01"]) {
        write_talkative_plan(&lab, text);
        lab.run_again(&[]).exits(1);
        lab.bootwright(&["status", "--state-dir", "state", "--timeline", "run.svg"]).exits(1);
        let title = lab.sh("xmllint --xpath 'concat(count(//*[local-name()=\"script\"]), (//*[local-name()=\"title\"])[last()])' run.svg");
        assert!(title.starts_with("0fail: sh exited"), "{title}");
        if !text.contains(|c: char| c.is_control() || "\u{202e}\u{ffff}".contains(c)) {
            assert_contains(&title, text.trim());
        }
    }
}

/// As an argument and a variable, all at once. As a program's path, a directory, a log and a mount point, one by one.
fn in_a_unit() {
    let lab = Lab::booted();
    let script =
        "printf '%s\\0' \"$@\" \"$VALUE\" \"$PWD\" >$SEEN.part; mv $SEEN.part $SEEN; echo logged; exec sleep 600";
    let step = |name: &str, program: &str, words: &[&str], mut with: Json| {
        let words: Vec<String> = words.iter().map(|word| word.replace("${{", "$${{")).collect();
        with["command"] = [program, "-c", script, "sh"].into_iter().map(String::from).chain(words.clone()).collect();
        (with["name"], with["ready"]) = (name.into(), json!({"file": format!("/srv/{name}")}));
        with["env"] = json!({"VALUE": words.concat(), "SEEN": format!("/srv/{name}")});
        json!({"uses": "service", "with": with})
    };
    let words = [&TEXTS[..], &[""]].concat();
    let mut steps =
        json!({"loose": step("loose", "sh", &words, json!({})), "confined": step("confined", "sh", &words, json!({}))});
    steps["confined"]["allow"] = json!({"run": [["sh", "**"]], "service": ["confined"], "write": ["/srv"]});
    let directory = |index: usize| format!("/srv/in/{}", TEXTS[index].replace('/', ""));
    for index in 0..TEXTS.len() {
        let real = directory(index);
        std::fs::create_dir_all(lab.path(&real)).unwrap();
        Run::of(lab.command("mount").args(["-t", "tmpfs", "data", &real])).ok();
        std::os::unix::fs::symlink("/bin/dash", lab.path(&real).join("sh")).unwrap();
        let (path, name) = (real.replace("${{", "$${{"), format!("path{index}"));
        steps[&name] = step(
            &name,
            "sh",
            &[],
            json!({"cwd": path, "data": [format!("{path}/data")], "log": format!("{path}/log")}),
        );
        steps[format!("program{index}")] = step(&format!("program{index}"), &format!("{path}/sh"), &[], json!({}));
    }
    write_plan(&lab, "", steps);
    let run = lab.run_again(&[]).exits(1);
    for name in ["loose", "confined"] {
        assert_eq!(
            lab.read(&format!("/srv/{name}")),
            [&words[..], &[&words.concat(), "/", ""]].concat().join("\0"),
            "{name}"
        );
    }
    for (index, text) in TEXTS.into_iter().enumerate() {
        for (kind, refusal, troublesome) in
            [("path", "a unit cannot hold the path", "\\"), ("program", "systemd runs no program whose path", "\\\"'")]
        {
            let name = format!("{kind}{index}");
            if run.status(&name) == "failed" {
                assert_contains(&run.error(&name), refusal);
                assert!(
                    text.contains(|c: char| c.is_control() || troublesome.contains(c)) || text.ends_with(' '),
                    "{text:?}"
                );
                assert!(!lab.exists(&format!("/etc/systemd/system/{name}.service")));
            } else if kind == "path" {
                assert_eq!(lab.read(&format!("/srv/{name}")), format!("\0{}\0", directory(index)));
                wait_until("it logs", || lab.read(&format!("{}/log", directory(index))) == "logged\n");
            }
        }
    }
    assert_eq!(lab.sh("systemd-analyze verify /etc/systemd/system/{path,program,loose,confined}*.service 2>&1"), "");
}

/// The domain name takes any text, and is the lab's own.
fn in_a_sysctl_file() {
    let lab = Lab::with_image();
    let (setting, file) = ("/proc/sys/kernel/domainname", "/etc/sysctl.d/zz-bootwright-system.conf");
    lab.sh("mount -t proc proc /image/proc");
    for text in TEXTS {
        write_plan(&lab, text, json!({"system": {"uses": "system", "with": {"sysctl": {"kernel.domainname": TEXT}}}}));
        if is_refused(&lab.run_again(&[]), text, &["a value is one line"]) {
            assert!(text.contains(['\n', '\r']) && !lab.exists(file), "{text:?}");
            continue;
        }
        lab.sh(&format!(
            "echo unset >{setting}; mv {file} /image/one.conf; chroot /image /lib/systemd/systemd-sysctl /one.conf"
        ));
        assert_eq!(lab.sh(&format!("cat {setting}")), text.trim());
    }
}

/// mount(8) and systemd each have a reader of their own.
fn in_fstab() {
    let lab = Lab::with_image();
    let disk = LoopDevice::attach(&lab, 16);
    lab.sh(&format!("mkfs.ext4 -q {}; mount -t proc proc /image/proc", disk.node));
    let points = TEXTS.map(|text| (format!("/mnt/{}", text.replace('/', "")), "x-plain".to_owned()));
    for (point, option) in
        points.into_iter().chain(TEXTS.map(|text| ("/mnt/plain".into(), format!("x-{}", text.replace(' ', "")))))
    {
        let with = json!({"device": disk.node, "mount": TEXT, "options": [option.replace("${{", "$${{")]});
        write_plan(&lab, &point, json!({"disk": {"uses": "disk", "with": with}}));
        lab.write("/etc/fstab", "");
        if is_refused(&lab.run_again(&[]), &format!("{point} {option}"), &["is no mount point", "is no mount option"]) {
            let odd_point = point.contains(|c: char| c.is_control() && c != '\t') || point.ends_with([' ', '\\']);
            let odd_option = option.contains(|c: char| !c.is_ascii_graphic() || "#\\".contains(c));
            assert!(odd_point || odd_option || option.matches('"').count() % 2 == 1, "{point:?} {option:?}");
            assert_eq!(lab.sh(&format!("cat /etc/fstab; findmnt -n {} || true", disk.node)), "");
            continue;
        }
        let listed: Json = serde_json::from_str(&lab.sh("findmnt --fstab --json --options nofail,nosuid")).unwrap();
        let options = format!("{option},nosuid,nodev,nofail,x-bootwright");
        assert_eq!([&listed["filesystems"][0]["target"], &listed["filesystems"][0]["options"]], [&*point, &*options]);
        let unit = lab.sh(&format!(
            "umount {}; cd /image; cp /etc/fstab etc/; rm -rf out; mkdir out
             SYSTEMD_SYSFS_CHECK=0 chroot . /lib/systemd/system-generators/systemd-fstab-generator /out /out /out
             cat out/local-fs.target.wants/*.mount",
            disk.node
        ));
        assert_contains(&unit, &format!("\nWhere={}\n", point.replace('%', "%%")));
        assert!(!point.ends_with([' ', '\\']), "systemd would read {point:?} otherwise");
    }
}
