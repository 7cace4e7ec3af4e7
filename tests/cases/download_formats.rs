//! Archives, checksum files and encodings as projects publish them, and the ownership of an extracted tree.

use std::io::Write;

use tar::EntryType::{Regular, Symlink};

use super::download::{assert_holds, assert_no_temporary, plan, site};
use super::download_archives::{archive, extract, listing};
use crate::support::packing::gzip;
use crate::support::{Lab, Need, Reply, Server, assert_contains, sha256};

cases! {
    []:
        symlink_may_point_anywhere_and_is_never_followed,
        checksum_file_is_read_in_each_format,
        checksum_file_on_other_origin_gets_no_headers,
        gzip_file_labelled_as_encoding_stays_compressed,
        deflate_encoding_without_zlib_header_is_decoded,
        preserve_requires_privileged_write_grant;
    [Need::Program("zip")]:
        zip_extracts_like_unzip,
        invalid_zip_changes_nothing;
    [Need::Root]:
        shared_directory_keeps_its_owner;
    [Need::Root, Need::Program("setcap")]:
        privileged_metadata_is_preserved_on_request;
}

fn symlink_may_point_anywhere_and_is_never_followed() {
    let lab = Lab::new();
    lab.write("outside/file", "safe");
    let absolute = lab.fill("$DIR/outside");
    extract(&lab, &[(Symlink, "absolute", &absolute), (Symlink, "relative", "../outside/file")]).ok();
    assert_eq!(lab.sh("readlink tree/absolute tree/relative"), format!("{absolute}\n../outside/file"));
    lab.run_again(&[]).unchanged();
    extract(&lab, &[(Regular, "absolute/file", "new"), (Regular, "relative", "new")]).ok();
    assert_eq!(
        ["outside/file", "tree/absolute/file", "tree/relative"].map(|path| lab.read(path)),
        ["safe", "new", "new"]
    );
}

fn zip_extracts_like_unzip() {
    let lab = Lab::new();
    lab.sh("mkdir -p src/top/{bin,empty,'é x'}; cd src/top; seq 300000 >bin/tool; chmod 750 bin/tool empty; : >none
        touch -d 2001-02-03 bin/tool; cd ..; zip -qr - top | cat >../streamed.zip; ln -s /usr/bin/python3 top/bin/python
        zip -qry ../deflated.zip top; zip -qry -0 ../stored.zip top; zip -qry -fz ../zip64.zip top
        zip -qy ../streamed.zip top/bin/python; zip -qrk ../dos.zip top/bin/tool");
    for name in ["deflated", "stored", "zip64", "streamed"] {
        lab.run(&plan(&format!("urls: {name}.zip, hash: none, extract: true, strip-components: 1, to: {name}"))).ok();
        assert_eq!(listing(&lab, name), listing(&lab, "src/top"), "{name}");
        lab.run_again(&[]).unchanged();
    }
    lab.run(&plan("urls: dos.zip, hash: none, extract: true, to: dos")).ok();
    assert_eq!((lab.mode("dos/TOP/BIN"), lab.mode("dos/TOP/BIN/TOOL")), (0o755, 0o644));
}

fn invalid_zip_changes_nothing() {
    let lab = Lab::new();
    lab.sh("mkdir sub; echo content >file; head -c 2M /dev/zero >large; zip -q large.zip large; zip -q -P key encrypted.zip file
        zip -q -0 whole.zip file; sed s/content/damaged/ whole.zip >damaged.zip; cd sub; zip -q ../parent.zip ../file");
    for (with, reason) in [
        ("urls: damaged.zip", "not a zip archive, or a damaged one"),
        ("urls: encrypted.zip", "is encrypted"),
        ("urls: parent.zip", "is a path with `..`"),
        ("urls: large.zip, max-unpacked: 1MiB", "more than 1.00 MiB, the limit"),
    ] {
        lab.run(&plan(&format!("{with}, hash: none, to: tree, extract: true"))).fails("get", reason);
        assert!(!lab.exists("tree"));
    }
    assert_no_temporary(&lab);
}

fn checksum_file_is_read_in_each_format() {
    let lab = Lab::new();
    lab.sh("mkdir -p www/{amd64,arm64}; cd www; printf right >arm64/tool; printf other >amd64/tool");
    let site = site(&lab);
    for (prefix, command) in [
        ("", "sha256sum */tool"),
        ("sha512:", "sha256sum */tool; sha512sum -b ./*/tool"),
        ("", "echo '-----BEGIN PGP SIGNED MESSAGE-----'; md5sum --tag */tool; sha512sum --tag */tool"),
        ("", "sha256sum --tag */tool | sed 's/SHA256 (/SHA2-256(/; s/) =/)=/'"),
        ("", "printf 'tool: '; sha512sum arm64/tool | cut -c-128 | tr a-f A-F | sed 's/.\\{8\\}/& /g' | fold -s -w 60"),
    ] {
        lab.sh(&format!("rm -f out; cd www; ({command}) >SUMS"));
        let with = format!("urls: {}, hash: '{prefix}{}', to: out", site.url("/arm64/tool"), site.url("/SUMS"));
        let run = lab.run(&plan(&with)).ok();
        assert!(lab.read("out") == "right" && !run.stderr.contains("can be forged"), "{command}");
    }
    lab.sh("cd www; sha256sum arm64/tool >SUMS; printf tampered >arm64/tool; rm ../out");
    lab.run_again(&[]).fails("get", "hash mismatch");
}

fn checksum_file_on_other_origin_gets_no_headers() {
    let lab = Lab::new();
    let mirror = Server::start(&lab, |_| Reply::new(200, "object"));
    let sums = Server::start(&lab, |_| Reply::new(200, sha256("object")));
    lab.run(&plan(&format!(
        "urls: {}, hash: '{}', to: out, headers: {{x-key: k}}",
        mirror.url("/a"),
        sums.url("/SUMS")
    )))
    .ok();
    assert_eq!([mirror.requests()[0].header("x-key"), sums.requests()[0].header("x-key")], [Some("k"), None]);
}

fn gzip_file_labelled_as_encoding_stays_compressed() {
    let lab = Lab::new();
    let server = Server::start(&lab, |_| Reply::new(200, gzip("content")).header("content-encoding", "gzip"));
    lab.run(&plan(&format!("urls: {}, hash: none, to: data.tar.gz", server.url("/data.tar.gz")))).ok();
    assert_holds(&lab, "data.tar.gz", &gzip("content"));
}

fn deflate_encoding_without_zlib_header_is_decoded() {
    let lab = Lab::new();
    let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(b"content").unwrap();
    let body = encoder.finish().unwrap();
    let server = Server::start(&lab, move |_| Reply::new(200, &*body).header("content-encoding", "deflate"));
    lab.run(&plan(&format!("urls: {}, hash: none, to: out", server.url("/file")))).ok();
    assert_eq!(lab.read("out"), "content");
}

fn preserve_requires_privileged_write_grant() {
    let lab = Lab::new();
    lab.write("archive", archive(&[(Regular, "tool", "tool")]));
    let plan = plan("urls: archive, hash: none, to: tree, extract: true, preserve: [setuid]");
    lab.run(&format!("{plan}    allow: {{write: [$DIR]}}\n")).refused(&lab.fill("privileged-write: [$DIR/tree]"));
    assert!(!lab.exists("tree"));
    lab.run(&format!("{plan}    allow: {{write: [$DIR], privileged-write: [$DIR]}}\n")).ok();
    assert_eq!(lab.mode("tree/tool"), 0o6755);
    assert_contains(&lab.bootwright(&["check", "plan.yaml"]).ok().stdout, "it can install setuid programs");
}

fn privileged_metadata_is_preserved_on_request() {
    let lab = Lab::isolated();
    lab.sh("mkdir -p src/data; cd src; echo a >su; echo b >ping; chown 12:34 data ping; chmod 4755 su; chmod 2775 data
        setcap cap_net_raw+ep ping; tar --xattrs --xattrs-include='*' --numeric-owner -cf ../archive .");
    let describe = |directory: &str| lab.sh(&format!("cd {directory}; stat -c '%n %a %u:%g' *; getcap *"));
    let with = format!("urls: archive, hash: {}, to: tree, extract: true", lab.sh("sha256sum archive | cut -c-64"));
    let unprivileged = "data 775 0:0\nping 644 0:0\nsu 755 0:0";
    let run = lab.run(&plan(&with)).ok();
    for report in ["setuid or setgid bits of 2 entries", "file capabilities of 1 entry", "owners of 2 entries"] {
        assert_contains(&run.stderr, &format!("dropped the {report}"));
    }
    assert_eq!(describe("tree"), unprivileged);
    lab.run(&plan(&format!("{with}, preserve: [owners, setuid, capabilities]"))).ok();
    assert_eq!(describe("tree"), describe("src"));
    for damage in ["setcap -r tree/ping", "chown 1 tree/ping", "chmod u-s tree/su"] {
        lab.run_again(&[]).unchanged();
        lab.sh(damage);
        lab.run_again(&[]).ok();
        assert_eq!(describe("tree"), describe("src"), "{damage}");
    }
    lab.run(&plan(&with)).ok();
    assert_eq!(lab.sh("stat -c %a tree/su; getcap tree/ping"), "755");
}

fn shared_directory_keeps_its_owner() {
    let lab = Lab::isolated();
    lab.sh("mount -t tmpfs -o mode=755 empty /opt; mkdir -p shared/other dedicated/lost+found");
    lab.write("archive", archive(&[(Regular, "app/run", "run")]));
    for (to, is_shared) in [("/opt", true), ("shared", true), ("dedicated", false), ("missing", false)] {
        for owner in ["12", "34"] {
            lab.run(&plan(&format!("urls: archive, hash: none, extract: true, to: {to}, owner: '{owner}'"))).ok();
            let expected = format!("{} {owner} {owner}", if is_shared { "0" } else { owner });
            assert_eq!(lab.sh(&format!("cd {to}; stat -c %u . app app/run | xargs; touch data")), expected, "{to}");
            lab.run_again(&[]).unchanged();
        }
    }
}
