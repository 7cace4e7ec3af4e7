//! The `download` step with `extract`.

use tar::EntryType::{self, Char, Directory, Link, Regular, Symlink};

use super::download::{assert_no_temporary, plan, site};
use crate::support::{BOOTWRIGHT, Lab, Need, Run, assert_contains, sha256};

cases! {
    []:
        a_tree_that_stands_costs_no_request_and_one_that_does_not_is_mended,
        an_archive_is_merged_with_what_is_there,
        nothing_of_an_archive_with_the_wrong_hash_appears,
        an_entry_that_leads_out_refuses_the_archive,
        what_is_in_the_way_is_left_alone,
        no_setuid_bit_or_device_node_is_kept,
        a_damaged_or_oversized_archive_says_so,
        the_state_is_out_of_an_archives_reach,
        a_wide_tree_is_unpacked_under_a_low_limit_on_open_files;
    [Need::Program("bzip2"), Need::Program("xz"), Need::Program("zstd")]:
        each_format_unpacks_as_tar_does;
    [Need::Root]:
        an_owner_is_set_and_a_mount_inside_is_crossed;
}

/// Each entry is a kind, a name, and the content or the target. No name is checked, as tar would.
pub fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for &(kind, name, text) in entries {
        let (content, target) = if kind == Regular { (text, "") } else { ("", text) };
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(target).unwrap();
        header.set_entry_type(kind);
        header.set_mode(0o6755);
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

pub fn extract(lab: &Lab, entries: &[(EntryType, &str, &str)]) -> Run {
    let bytes = archive(entries);
    lab.write("archive", &bytes);
    lab.run(&plan(&format!("urls: archive, hash: {}, to: tree, extract: true", sha256(bytes))))
}

/// Names, kinds, modes, link counts, targets, and each file's time and hash.
pub fn listing(lab: &Lab, directory: &str) -> String {
    lab.sh(&format!(
        "cd {directory}; find . -mindepth 1 -printf '%p %y %m %l\\n' -type f -printf '%p %n %Ts\\n' -exec sha256sum {{}} \\; | sort"
    ))
}

fn each_format_unpacks_as_tar_does() {
    let lab = Lab::new();
    lab.sh("mkdir -p www src/top/{bin,empty,'é x'}; cd src/top; seq 300000 >bin/tool; chmod 750 bin/tool empty
        ln bin/tool bin/same; ln -s ../bin/tool 'é x/link'; : >$(printf 'n%.0s' {1..200}); touch -d 2001-02-03 bin/tool
        truncate -s 3M holes; echo end >>holes; truncate -s 5M holes; cd ..
        tar -cSf ../www/plain top; tar -czf ../www/gz top; tar -c --format=pax top | xz -1 >../www/xz; tar -c top | zstd -q >../www/zst
        tar -cjf ../www/bz2 top; tar -cS --format=pax -f ../www/sparse top");
    let site = site(&lab);
    for format in ["plain", "gz", "xz", "zst", "bz2", "sparse"] {
        let source = format!("urls: {}, hash: none, extract: true", site.url(&format!("/{format}")));
        lab.run(&plan(&format!("{source}, to: whole-{format}"))).ok();
        assert_eq!(listing(&lab, &format!("whole-{format}")), listing(&lab, "src"), "{format}");
        lab.run(&plan(&format!("{source}, to: {format}, strip-components: 1, mode: 0700"))).ok();
        assert_eq!((listing(&lab, format), lab.mode(format)), (listing(&lab, "src/top"), 0o700));
        lab.run_again(&[]).unchanged();
    }
}

fn a_tree_that_stands_costs_no_request_and_one_that_does_not_is_mended() {
    let lab = Lab::new();
    let bytes = archive(&[(Regular, "bin/tool", "tool"), (Regular, "readme", "text"), (Symlink, "link", "bin/tool")]);
    lab.write("www/archive", &bytes);
    let site = site(&lab);
    lab.run(&plan(&format!("urls: {}, hash: {}, to: tree, extract: true", site.url("/archive"), sha256(bytes)))).ok();
    let (whole, inode) = (listing(&lab, "tree"), lab.sh("stat -c %i tree/readme"));
    lab.run_again(&[]).unchanged();
    for (damage, requests) in [
        ("chmod 600 tree/bin/tool", 1),
        ("printf evil >tree/bin/tool", 2),
        ("rm -r tree/bin", 3),
        ("ln -sfn readme tree/link", 4),
    ] {
        lab.sh(damage);
        assert_eq!(lab.run_again(&[]).ok().status("get"), "changed", "{damage}");
        lab.run_again(&[]).unchanged();
        assert_eq!((listing(&lab, "tree"), site.requests().len()), (whole.clone(), requests), "{damage}");
    }
    lab.sh("rm -r state");
    lab.run_again(&[]).unchanged();
    assert_eq!(lab.sh("stat -c %i tree/readme"), inode);
}

fn an_archive_is_merged_with_what_is_there() {
    let lab = Lab::new();
    lab.sh("mkdir -p tree/usr/bin; chmod 700 tree tree/usr; ln -s usr/bin tree/bin; cd tree
        printf mine >usr/bin/mine; printf old >usr/bin/tool; printf outside >../outside; ln -s ../outside conf");
    let absolute = lab.fill("$DIR/tree/conf");
    let entries = [
        (Directory, "./", ""),
        (Directory, "./usr/", ""),
        (Regular, "./bin/tool", "first"),
        (Regular, "./bin/tool", "new"),
        (Regular, "./conf", "conf"),
        (Symlink, "./usr/near", "../usr/../conf"),
        (Symlink, "./far", &absolute),
    ];
    extract(&lab, &entries).ok();
    let contents =
        ["tree/usr/bin/mine", "tree/usr/bin/tool", "tree/usr/near", "tree/far", "outside"].map(|path| lab.read(path));
    assert_eq!(contents, ["mine", "new", "conf", "conf", "outside"]);
    assert_eq!((lab.mode("tree"), lab.mode("tree/usr"), &*lab.sh("readlink tree/bin")), (0o700, 0o700, "usr/bin"));
    lab.run_again(&[]).unchanged();
}

fn nothing_of_an_archive_with_the_wrong_hash_appears() {
    let (lab, good) = (Lab::new(), archive(&[(Regular, "file", "good")]));
    lab.write("www/other", archive(&[(Regular, "file", "evil"), (Regular, "extra", "evil")]));
    lab.write("www/page", "<html>".repeat(1_000_000));
    lab.write("www/good", &good);
    let site = site(&lab);
    let with = |urls: &[&str]| {
        let urls: Vec<_> = urls.iter().map(|path| site.url(path)).collect();
        plan(&format!("urls: [{}], hash: {}, to: tree, extract: true", urls.join(", "), sha256(&good)))
    };
    lab.run(&with(&["/other"])).fails("get", "hash mismatch");
    assert!(!lab.exists("tree"));
    assert_contains(&lab.run(&with(&["/other", "/page", "/good"])).ok().stderr, "/page: hash mismatch");
    assert_eq!([lab.sh("ls -A tree"), lab.read("tree/file")], ["file", "good"]);
}

fn an_entry_that_leads_out_refuses_the_archive() {
    let lab = Lab::new();
    lab.sh("mkdir -p outside tree/a; printf safe >outside/file; ln -s ../outside tree/door; ln -s .. tree/a/up");
    let before = [listing(&lab, "outside"), listing(&lab, "tree")];
    let absolute = lab.fill("$DIR/outside/file");
    let cases: [(&[_], _); 7] = [
        (&[(Regular, "../outside/file", "evil")], "is a path with `..`"),
        (&[(Regular, "a/../../outside/file", "evil")], "is a path with `..`"),
        (&[(Regular, &*absolute, "evil")], "is an absolute path"),
        (&[(Symlink, "link", "../outside"), (Regular, "link/file", "evil")], "lies under \"link\""),
        (&[(Regular, "door/file", "evil")], "would follow the link"),
        (&[(Link, "hard", "../outside/file")], "is a hard link to a path with `..`"),
        (&[(Link, "hard", "door/file")], "which is no file before it"),
    ];
    for (entries, reason) in cases {
        extract(&lab, &[&[(Regular, "0-innocent", "text")], entries].concat()).fails("get", reason);
        assert_eq!([listing(&lab, "outside"), listing(&lab, "tree")], before, "{reason}");
    }
}

fn what_is_in_the_way_is_left_alone() {
    let lab = Lab::new();
    lab.sh("mkdir -p tree/data; printf kept >tree/data/db; printf kept >tree/file");
    let before = listing(&lab, "tree");
    extract(&lab, &[(Regular, "a", "text"), (Regular, "data", "text")]).fails("get", "tree/data: a directory is there");
    extract(&lab, &[(Regular, "a", "text"), (Regular, "file/b", "text")]).fails("get", "tree/file: a file is there");
    lab.run(&plan("urls: archive, hash: none, to: tree/file, extract: true")).fails("get", "a file is in the way");
    lab.run(&plan("urls: archive, hash: none, to: tree/data")).fails("get", "it is a directory");
    assert_eq!(listing(&lab, "tree"), before);
}

fn no_setuid_bit_or_device_node_is_kept() {
    let lab = Lab::new();
    let run = extract(&lab, &[(Directory, "bin", ""), (Regular, "bin/su", "text"), (Char, "null", "")]).ok();
    assert_contains(&run.stderr, "left out \"null\"");
    assert_contains(&run.stderr, "dropped the setuid or setgid bits of 2 entries");
    assert_eq!((lab.mode("tree/bin"), lab.mode("tree/bin/su"), lab.exists("tree/null")), (0o755, 0o755, false));
}

fn a_damaged_or_oversized_archive_says_so() {
    let lab = Lab::new();
    lab.sh("seq 500000 >text; tar -cf whole text; gzip -k whole; head -c 99999 whole >cut; head -c -4 whole.gz >cut.gz
        : >empty; printf 'PK\\3\\4' >zip; truncate -s 1G holes; tar -cSf sparse holes; tar -cS --format=pax --sparse-version=0.1 -f pax holes; rm holes");
    for (with, reason) in [
        ("urls: text", "not a tar archive"),
        ("urls: cut", "it ends inside text"),
        ("urls: cut.gz", "cannot decompress it"),
        ("urls: empty", "the archive holds nothing"),
        ("urls: zip", "not a zip archive, or a damaged one"),
        ("urls: pax", "a sparse file in pax format"),
        ("urls: whole, strip-components: 1", "lower `strip-components`"),
        ("urls: whole.gz, max-unpacked: 1MiB", "more than 1.00 MiB, the limit"),
        ("urls: sparse, max-unpacked: 1MiB", "more than 1.00 MiB, the limit"),
    ] {
        lab.run(&plan(&format!("{with}, hash: none, to: tree, extract: true"))).fails("get", reason);
        assert!(!lab.exists("tree"));
    }
    assert_no_temporary(&lab);
}

fn the_state_is_out_of_an_archives_reach() {
    let lab = Lab::new();
    lab.write("archive", archive(&[(Regular, "state/v1/instance", "forged")]));
    lab.run(&plan("urls: archive, hash: none, to: ., extract: true")).fails("get", "bootwright's own state");
    assert!(!lab.exists("state/v1/instance"));
}

fn a_wide_tree_is_unpacked_under_a_low_limit_on_open_files() {
    let lab = Lab::new();
    let names: Vec<String> = (0..400).map(|number| format!("{number}/file")).collect();
    lab.write("archive", archive(&names.iter().map(|name| (Regular, &**name, &**name)).collect::<Vec<_>>()));
    lab.write_plan(&plan("urls: archive, hash: none, to: tree, extract: true"));
    lab.sh(&format!("ulimit -n 64; '{BOOTWRIGHT}' run --state-dir state plan.yaml"));
    assert!(names.iter().all(|name| lab.read(&format!("tree/{name}")) == *name));
}

fn an_owner_is_set_and_a_mount_inside_is_crossed() {
    let lab = Lab::isolated();
    lab.sh("mkdir -p /opt/tree/var; mount -t tmpfs var /opt/tree/var");
    lab.write("archive", archive(&[(Regular, "bin/tool", "tool"), (Regular, "var/lib/data", "data")]));
    lab.run(&plan("urls: archive, hash: none, to: /opt/tree, extract: true, owner: '12:34'")).ok();
    assert_eq!(lab.sh("cd /opt/tree; stat -c %u:%g . bin bin/tool var/lib var/lib/data | uniq"), "12:34");
    assert_eq!([lab.read("/opt/tree/var/lib/data"), lab.sh("stat -c %u /opt/tree/var")], ["data", "0"]);
    lab.run_again(&[]).unchanged();

    // A new owner, first of the same archive and then of another.
    for (owner, change) in [("56:78", "true"), ("90:12", "head -c 512 /dev/zero >>archive; rm /opt/tree/bin/tool")] {
        lab.sh(change);
        lab.run(&plan(&format!("urls: archive, hash: none, to: /opt/tree, extract: true, owner: '{owner}'"))).ok();
        assert_eq!(lab.sh("cd /opt/tree; stat -c %u:%g . bin bin/tool var/lib var/lib/data | uniq"), owner);
        assert_eq!(lab.sh("stat -c %u /opt/tree/var"), "0");
        lab.run_again(&[]).unchanged();
    }
    lab.sh("chown 1:1 /opt/tree/bin");
    lab.run_again(&[]).unchanged();
}
