//! What `import kops` makes of a script as people save it, of odd text in one, and of too much.

use super::import_kops::{CURRENT, as_yaml, assert_refused, edit, gzipped_conf, import, inert};
use super::nodeup::STAND_IN;
use crate::support::packing::{archive, base64, gzip, latin1, saved, saved_or_padded, utf16, wrapped_base64};
use crate::support::{BOOTWRIGHT, Lab};

cases! {
    []:
        every_way_to_save_a_script_gives_the_same_plan,
        a_script_that_saving_has_changed_is_refused_with_the_cause,
        the_limits_hold;
}

fn in_archive(text: &str) -> String {
    archive(&[("nodeup.sh", "x-shellscript", text)])
}

fn every_way_to_save_a_script_gives_the_same_plan() {
    let (lab, script) = (Lab::new(), inert(CURRENT));
    let plan = import(&lab, &script, &[]).ok().stdout;
    let (encoded, hash) = (base64(gzip(&script)), crate::support::sha256(STAND_IN));
    let texts = [
        script.replace(&hash, &hash.to_uppercase()),
        script.replace(&hash, &format!("\"{hash}\"  ")).replace("<< 'END'", "<<\"END\""),
        as_yaml("only", &script),
        serde_json::json!({"only": script}).to_string(),
        format!("only: {encoded}\n"),
        format!("\"{encoded}\"\n"),
        in_archive(&script),
        in_archive(&format!("\u{feff}{script}")),
        as_yaml("only", &in_archive(&script)),
        edit(&in_archive(&base64(&script)), "x-shellscript", "x-shellscript\r\nContent-Transfer-Encoding: base64"),
    ];
    let texts = texts.iter().flat_map(|text| saved(text)).chain(saved_or_padded(&wrapped_base64(&script)));
    for text in texts {
        assert_eq!(import(&lab, &text, &[]).ok().stdout, plan);
        assert_eq!(import(&lab, gzip(&text), &[]).ok().stdout, plan);
    }
    assert_eq!(lab.sh(&format!("{BOOTWRIGHT} import kops - < user-data")), plan.trim());
    assert_eq!(lab.sh(&format!("mv user-data './-é x'; {BOOTWRIGHT} import kops -- '-é x'")), plan.trim());
    let anchored = format!("{}nœuds: *script\n", as_yaml("a", &script).replacen('|', "&script |", 1));
    assert_eq!(import(&lab, anchored, &["--name", "nœuds"]).ok().stdout, plan);
}

fn a_script_that_saving_has_changed_is_refused_with_the_cause() {
    let (lab, script) = (Lab::new(), inert(&edit(CURRENT, "more conf", "é")));
    let [little, big] = utf16(&script);
    for (input, cause) in [
        (gzip(&little), "not UTF-8 text"),
        (little, "not UTF-8 text"),
        (big, "not UTF-8 text"),
        (utf16(&base64(&script))[0].clone(), "not UTF-8 text"),
        (latin1(&script), "not UTF-8 text"),
        // As under bash.
        (script.replace('\n', "\r").into(), "its lines end in a bare CR"),
        (script.replace('\n', " \n").into(), "no line is just END. Remove the spaces"),
    ] {
        assert_eq!(import(&lab, input, &[]).refused(cause).stdout, "");
    }
}

fn the_limits_hold() {
    let (lab, script) = (Lab::new(), inert(CURRENT));
    let huge = vec![b'#'; (8 << 20) + 1];
    lab.bootwright(&["import", "kops", "/dev/zero"]).refused("larger than 8 MiB");
    import(&lab, gzip(&huge), &[]).refused("decompresses to more than 8 MiB");
    import(&lab, (0..7).fold(script.clone().into_bytes(), |bytes, _| gzip(bytes)), &[]).refused("too many layers");
    import(&lab, script.clone() + &"#".repeat(1 << 20), &[]).refused("larger than 1 MiB");
    let twice = ["a", "mine"].map(|name| gzipped_conf(name, &huge[..600 << 10])).concat();
    assert_refused(&lab, &edit(&script, "# more conf", &twice), "conf/mine", "come to more than 1 MiB");
    assert_refused(&lab, &edit(&script, "# more conf", &gzipped_conf("mine", &huge)), "conf/mine", "more than 8 MiB");
    import(&lab, edit(&script, "# more conf", &"ensure-install-dir\n".repeat(2_000)), &[])
        .refused("more than 2000 commands");
    import(&lab, archive(&[("a", "x-shellscript", "#!/bin/sh"); 257]), &[]).refused("more than 256 parts");
    let nested = in_archive(&in_archive(&script).replace("CUT", "IN")).replacen(
        "text/x-shellscript",
        "multipart/mixed; boundary=IN",
        1,
    );
    import(&lab, nested, &[]).refused("is `multipart/mixed`, and only text/x-shellscript is imported");
}
