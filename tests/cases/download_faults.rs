//! The `download` step against mirrors that are slow, silent, wrong or cut off.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};
use std::thread::sleep;
use std::time::Duration;

use super::download::{assert_holds, assert_no_temporary, noise, plan};
use crate::support::{BOOTWRIGHT, Lab, Need, Reply, Request, Run, Server, assert_contains, sha256, wait_until};

cases! {
    []:
        each_bad_mirror_is_reported_and_the_good_one_used,
        when_no_mirror_is_left_the_error_names_each,
        a_mirror_that_keeps_failing_ends_at_the_deadline_with_its_error,
        a_slow_steady_body_completes_but_not_past_a_written_timeout,
        a_crawling_mirror_is_overtaken,
        a_cut_leaves_nothing_and_a_short_file_is_replaced,
        a_cut_is_resumed_with_ranges_or_without,
        a_stall_is_noticed_and_resumed,
        two_versions_of_a_file_are_never_joined,
        a_reply_with_no_length_is_taken_and_when_cut_starts_over,
        a_slow_connection_is_joined_by_others,
        a_server_that_serves_one_connection_keeps_it,
        the_next_run_clears_what_a_killed_one_left;
    [Need::Program("script")]:
        a_terminal_shows_the_rate_and_the_time_left;
    [Need::Root]:
        a_full_disk_leaves_the_old_files_whole;
}

static FILE: LazyLock<Vec<u8>> = LazyLock::new(|| noise(12_000_000));

fn get(urls: &[String], bytes: &[u8]) -> String {
    plan(&format!("urls: [{}], hash: {}, to: out", urls.join(", "), sha256(bytes)))
}

fn asked_range(request: &Request, length: usize) -> Option<Range<usize>> {
    let (first, last) = request.header("range")?.strip_prefix("bytes=")?.split_once('-')?;
    Some(first.parse().ok()?..last.parse().map_or(length, |last: usize| last + 1))
}

pub fn ranged(request: &Request, bytes: &[u8]) -> Reply {
    match asked_range(request, bytes.len()) {
        None => Reply::new(200, bytes).header("accept-ranges", "bytes"),
        Some(range) => Reply::new(206, &bytes[range.clone()])
            .header("content-range", &format!("bytes {}-{}/{}", range.start, range.end - 1, bytes.len())),
    }
}

pub fn send_part(reply: &Reply, stream: &mut TcpStream, length: usize) -> io::Result<()> {
    reply.write_head(stream)?;
    stream.write_all(&reply.body[..length.min(reply.body.len())])
}

/// Until the client leaves.
fn fall_silent(stream: &mut TcpStream) -> io::Result<()> {
    stream.read(&mut [0]).map(drop)
}

fn send_slowly(reply: &Reply, stream: &mut TcpStream, bytes_a_second: usize) -> io::Result<()> {
    reply.write_head(stream)?;
    reply.body.chunks(bytes_a_second / 50).try_for_each(|chunk| {
        sleep(Duration::from_millis(20));
        stream.write_all(chunk)
    })
}

fn each_bad_mirror_is_reported_and_the_good_one_used() {
    let (lab, bytes) = (Lab::new(), &FILE[..100_000]);
    let deaf = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = Server::raw(&lab, move |request, stream| match &*request.path {
        "/missing" => Reply::new(404, "").write(stream),
        "/busy" => Reply::new(503, "").write(stream),
        "/headers" => send_part(&Reply::new(200, bytes), stream, 0).and_then(|()| fall_silent(stream)),
        "/half" => send_part(&Reply::new(200, bytes), stream, 50_000).and_then(|()| fall_silent(stream)),
        "/wrong" => Reply::new(200, "<html>").write(stream),
        _ => Reply::new(200, bytes).write(stream),
    });
    let mut urls = ["/missing", "/busy", "/headers", "/half", "/wrong", "/good"].map(|path| server.url(path)).to_vec();
    urls.insert(0, format!("http://{}/deaf", deaf.local_addr().unwrap()));
    let run = lab.run(&get(&urls, bytes)).ok();
    assert_holds(&lab, "out", bytes);
    let reports =
        ["/deaf is silent", "/missing: status 404", "/busy: status 503", "/headers is silent", "/half is silent"];
    reports.iter().chain(&["/wrong: hash mismatch"]).for_each(|report| assert_contains(&run.stderr, report));
}

fn when_no_mirror_is_left_the_error_names_each() {
    let lab = Lab::new();
    let server = Server::start(&lab, |request| Reply::new(if request.path == "/a" { 403 } else { 200 }, "wrong"));
    let with = format!("urls: [{}, {}], hash: {}, to: new/out", server.url("/a"), server.url("/b"), sha256("right"));
    let run = lab.run(&plan(&with)).fails("get", "/a: status 403");
    assert_contains(
        &run.error("get"),
        &format!("/b: hash mismatch: got sha256:{}, expected sha256:{}", sha256("wrong"), sha256("right")),
    );
    assert_eq!((server.requests().len(), &*lab.sh("ls -A | xargs")), (2, "plan.yaml state"));
}

fn a_mirror_that_keeps_failing_ends_at_the_deadline_with_its_error() {
    let lab = Lab::new();
    let server = Server::start(&lab, |_| Reply::new(503, ""));
    lab.run(&get(&[server.url("/file")], b"").replace("60s", "2s")).fails("get", "/file: status 503");
    assert!((2..10).contains(&server.requests().len()));
    assert_no_temporary(&lab);
}

fn a_slow_steady_body_completes_but_not_past_a_written_timeout() {
    let (lab, bytes) = (Lab::new(), &FILE[..200_000]);
    let server = Server::raw(&lab, move |_, stream| send_slowly(&Reply::new(200, bytes), stream, 50_000));
    let plan = get(&[server.url("/file")], bytes);
    lab.run(&plan.replace("60s", "2500ms")).fails("get", "downloading http");
    assert!(!lab.exists("out"));
    assert_no_temporary(&lab);
    lab.run(&plan).ok();
    assert_holds(&lab, "out", bytes);
    assert_eq!(server.requests().len(), 2);
}

fn a_crawling_mirror_is_overtaken() {
    let (lab, bytes) = (Lab::new(), &FILE[..2_000_000]);
    let server = Server::raw(&lab, move |request, stream| {
        send_slowly(&Reply::new(200, bytes), stream, if request.path == "/crawling" { 5_000 } else { 700_000 })
    });
    let run = lab.run(&get(&[server.url("/crawling"), server.url("/brisk")], bytes)).ok();
    assert_contains(&run.stderr, &format!("downloaded {} to", server.url("/brisk")));
    assert_holds(&lab, "out", bytes);
}

fn a_cut_leaves_nothing_and_a_short_file_is_replaced() {
    let (lab, mended) = (Lab::new(), Arc::new(AtomicBool::new(false)));
    let is_mended = mended.clone();
    let server = Server::raw(&lab, move |_, stream| {
        send_part(&Reply::new(200, &FILE[..9000]), stream, if is_mended.load(SeqCst) { 9000 } else { 4000 })
    });
    let plan = get(&[server.url("/file")], &FILE[..9000]);
    lab.run(&plan.replace("60s", "2s")).fails("get", "the transfer broke off");
    assert!(!lab.exists("out"));
    mended.store(true, SeqCst);
    lab.write("out", &FILE[..4000]);
    lab.run(&plan).ok();
    assert_holds(&lab, "out", &FILE[..9000]);
}

fn a_cut_is_resumed_with_ranges_or_without() {
    let (lab, bytes, count) = (Lab::new(), &FILE[..3_500_000], AtomicUsize::new(0));
    let server = Server::raw(&lab, move |request, stream| match &*request.path {
        "/ranges" => send_part(&ranged(request, bytes), stream, 1_300_000),
        _ => send_part(&Reply::new(200, bytes), stream, 1_300_000 * (1 + count.fetch_add(1, SeqCst))),
    });
    for path in ["/ranges", "/plain"] {
        lab.run(&get(&[server.url(path)], bytes)).ok();
        assert_holds(&lab, "out", bytes);
        lab.sh("rm out");
    }
    let starts: Vec<_> =
        server.requests().iter().map(|request| asked_range(request, 0).map(|range| range.start)).collect();
    assert_eq!(starts, [None, Some(1_300_000), Some(2_600_000)].repeat(2));
}

fn a_stall_is_noticed_and_resumed() {
    let (lab, bytes) = (Lab::new(), &FILE[..9000]);
    let server = Server::raw(&lab, move |request, stream| {
        send_part(&ranged(request, bytes), stream, 5000).and_then(|()| fall_silent(stream))
    });
    assert_contains(&lab.run(&get(&[server.url("/file")], bytes)).ok().stderr, "stalled: nothing came for 10s");
    assert_holds(&lab, "out", bytes);
    assert_eq!(server.requests()[1].header("range"), Some("bytes=5000-"));
}

fn two_versions_of_a_file_are_never_joined() {
    let (old, new) = (&FILE[..9000], &FILE[9000..18_000]);
    for tagged in [true, false] {
        let (lab, changed) = (Lab::new(), AtomicBool::new(false));
        let server = Server::raw(&lab, move |request, stream| {
            let (bytes, tag, length) = if changed.swap(true, SeqCst) { (new, "2", 9000) } else { (old, "1", 4000) };
            send_part(&ranged(request, bytes).header(if tagged { "etag" } else { "x-nothing" }, tag), stream, length)
        });
        lab.run(&plan(&format!("urls: {}, hash: none, to: out", server.url("/file")))).ok();
        assert_holds(&lab, "out", new);
    }
}

fn a_reply_with_no_length_is_taken_and_when_cut_starts_over() {
    let (lab, bytes, cut_before) = (Lab::new(), &FILE[..2 << 20], AtomicBool::new(false));
    let server = Server::raw(&lab, move |_, stream| {
        write!(stream, "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n{:x}\r\n", bytes.len())?;
        match cut_before.swap(true, SeqCst) {
            false => stream.write_all(&bytes[..1_500_000]),
            true => stream.write_all(&[bytes, b"\r\n0\r\n\r\n"].concat()),
        }
    });
    lab.run(&plan(&format!("urls: {}, hash: none, to: out", server.url("/file")))).ok();
    assert_holds(&lab, "out", bytes);
}

fn a_slow_connection_is_joined_by_others() {
    let (lab, count) = (Lab::new(), AtomicUsize::new(0));
    let [active, most] = [0, 0].map(|start| Arc::new(AtomicUsize::new(start)));
    let seen = most.clone();
    let server = Server::raw(&lab, move |request, stream| {
        seen.fetch_max(active.fetch_add(1, SeqCst) + 1, SeqCst);
        let sent = match count.fetch_add(1, SeqCst) {
            3 => send_part(&ranged(request, &FILE), stream, 300_000),
            5 => Reply::new(429, "").write(stream),
            _ => send_slowly(&ranged(request, &FILE), stream, 2_000_000),
        };
        active.fetch_sub(1, SeqCst);
        sent
    });
    lab.run(&get(&[server.url("/file")], &FILE)).ok();
    assert_holds(&lab, "out", &FILE);
    assert!(most.load(SeqCst) >= 4);
}

fn a_server_that_serves_one_connection_keeps_it() {
    for status in [403, 200] {
        let lab = Lab::new();
        let server = Server::raw(&lab, move |request, stream| match request.header("range") {
            Some(_) => Reply::new(status, &**FILE).write(stream),
            None => send_slowly(&ranged(request, &FILE), stream, 10_000_000),
        });
        lab.run(&get(&[server.url("/file")], &FILE)).ok();
        assert_holds(&lab, "out", &FILE);
        assert_eq!(server.requests().len(), 2);
    }
}

fn the_next_run_clears_what_a_killed_one_left() {
    let (lab, started_before) = (Lab::new(), AtomicBool::new(false));
    lab.write("big", &FILE[..3_000_000]);
    lab.sh("tar -cf big.tar big");
    let archive = std::fs::read(lab.path("big.tar")).unwrap();
    let hash = sha256(&archive);
    let server = Server::raw(&lab, move |_, stream| {
        let length = if started_before.swap(true, SeqCst) { archive.len() } else { 2_500_000 };
        send_part(&Reply::new(200, &*archive), stream, length).and_then(|()| fall_silent(stream))
    });
    lab.write_plan(&plan(&format!("urls: {}, hash: {hash}, to: opt/tree, extract: true", server.url("/big.tar"))));
    let mut killed = lab.run_command("plan.yaml").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("unpacking starts before the download ends", || {
        !lab.sh("find . -path '*/.bootwright-*/0/0' -size +1M").is_empty()
    });
    killed.kill().and_then(|()| killed.wait()).unwrap();
    assert!(!lab.exists("opt"));
    // The next run then works in another directory.
    lab.sh("mkdir -p opt/tree");
    lab.run_again(&[]).ok();
    assert_holds(&lab, "opt/tree/big", &FILE[..3_000_000]);
}

fn a_terminal_shows_the_rate_and_the_time_left() {
    let (lab, bytes) = (Lab::new(), &FILE[..3_000_000]);
    let server = Server::raw(&lab, move |_, stream| send_slowly(&Reply::new(200, bytes), stream, 2_000_000));
    lab.write_plan(&get(&[server.url("/file")], bytes));
    let command = format!("stty cols 120 rows 24; '{BOOTWRIGHT}' run --state-dir state plan.yaml");
    let screen = Run::of(lab.command("script").args(["-qec", &command, "/dev/null"]).env("TERM", "xterm")).ok().stdout;
    ["━", " of 3.00 MB, ", "B/s, ", "s left"].iter().for_each(|part| assert_contains(&screen, part));
}

fn a_full_disk_leaves_the_old_files_whole() {
    let lab = Lab::isolated();
    let server = Server::start(&lab, |_| Reply::new(200, &**FILE));
    lab.sh("mkdir /mnt/small; mount -t tmpfs -o size=2m small /mnt/small; printf old >/mnt/small/big
        head -c 9M /dev/zero >big; tar -czf big.tgz big");
    let file = format!("urls: [{0}, {0}], hash: {1}, to: /mnt/small/big", server.url("/file"), sha256(&*FILE));
    for with in [&file, "urls: big.tgz, hash: none, to: /mnt/small, extract: true"] {
        let run = lab.run(&plan(with)).fails("get", "cannot write /mnt/small/big: No space left on device");
        assert_contains(&run.error("get"), "Free some space");
        assert_eq!([lab.read("/mnt/small/big"), lab.sh("ls -A /mnt/small")], ["old", "big"]);
    }
}
