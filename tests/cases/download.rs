//! The `download` step: sources, hashes and ways to connect. The other `download_*` files share its helpers.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sha2::{Digest, Sha256};

use crate::support::{Lab, Need, Reply, Run, Server, assert_contains, sha256};

cases! {
    []:
        a_file_is_fetched_once_and_its_mode_kept_right,
        a_local_file_is_named_by_path_or_url_and_stays_private,
        kops_assets_bring_their_own_hash,
        a_wrong_config_is_refused_before_any_change,
        a_sidecar_is_a_digest_or_sha256sum_output,
        a_sidecar_that_holds_no_hash_is_an_error,
        without_a_hash_the_source_is_asked_whether_it_changed,
        transport_compression_is_undone_unless_it_is_the_file_itself,
        headers_stay_with_their_origin_and_secrets_out_of_sight,
        proxy_variables_and_the_proxy_key_are_honoured,
        an_allow_block_bounds_the_mirrors;
    [Need::Program("xz"), Need::Program("zstd")]:
        a_compressed_file_is_stored_decompressed;
    [Need::Program("openssl")]:
        a_private_ca_is_trusted_only_when_given,
        a_certificate_that_is_not_yet_valid_is_retried,
        expired_certificate_is_retried;
}

/// Bytes that do not compress, and differ at every offset.
pub fn noise(length: usize) -> Vec<u8> {
    (0..length.div_ceil(32)).flat_map(|block| Sha256::digest(block.to_le_bytes())).take(length).collect()
}

/// A plan whose one step, `get`, has these keys in its `with`.
pub fn plan(with: &str) -> String {
    format!("steps:\n  get:\n    uses: download\n    timeout: 60s\n    with: {{{with}}}\n")
}

/// Serves the lab's `www` directory.
pub fn site(lab: &Lab) -> Server {
    let root = lab.path("www");
    Server::start(lab, move |request| match std::fs::read(root.join(&request.path.split('?').next().unwrap()[1..])) {
        Ok(bytes) => Reply::new(200, bytes),
        Err(_) => Reply::new(404, "<html>no</html>"),
    })
}

#[track_caller]
pub fn assert_no_temporary(lab: &Lab) {
    assert_eq!(lab.sh("find . -name '.bootwright-*'"), "");
}

#[track_caller]
pub fn assert_holds(lab: &Lab, path: &str, bytes: &[u8]) {
    assert_eq!(sha256(std::fs::read(lab.path(path)).unwrap()), sha256(bytes), "{path}");
    assert_no_temporary(lab);
}

fn a_file_is_fetched_once_and_its_mode_kept_right() {
    let (lab, bytes) = (Lab::new(), noise(3_000_000));
    lab.write("www/tool", &bytes);
    let site = site(&lab);
    let run = lab.run(&plan(&format!(
        "urls: [{}], hash: 'sha256:{}', to: new/bin/tool, mode: 0750",
        site.url("/tool"),
        sha256(&bytes)
    )));
    let run = run.ok();
    assert_eq!(
        (run.status("get"), run.output("get", "path")),
        ("changed".into(), lab.fill("$DIR/new/bin/tool").into())
    );
    assert_holds(&lab, "new/bin/tool", &bytes);
    assert_eq!((lab.mode("new/bin"), lab.mode("new/bin/tool")), (0o755, 0o750));
    lab.sh("rm -r state");
    lab.run_again(&[]).unchanged();
    lab.sh("chmod 644 new/bin/tool");
    assert_eq!((&*lab.run_again(&[]).ok().status("get"), lab.mode("new/bin/tool")), ("changed", 0o750));
    assert_eq!(site.requests().len(), 1);

    lab.write("www/empty", "");
    lab.run(&plan(&format!("urls: {}, hash: {}, to: empty", site.url("/empty"), sha256("")))).ok();
    assert_eq!((&*lab.read("empty"), lab.mode("empty")), ("", 0o644));
}

fn a_local_file_is_named_by_path_or_url_and_stays_private() {
    let lab = Lab::new();
    lab.sh("printf key >'a b,#1'; chmod 600 'a b,#1'");
    let hash = lab.sh("sha512sum 'a b,#1' | cut -c-128");
    for url in ["a b,#1", "$DIR/a b,#1", "file://$DIR/a%20b,%231", "file:a%20b,%231"] {
        lab.run(&plan(&format!("urls: [missing, '{url}'], hash: 'sha512:{hash}', to: copy"))).ok();
        assert_eq!((&*lab.read("copy"), lab.mode("copy")), ("key", 0o600));
        lab.sh("rm copy");
    }
    lab.run(&plan(&format!("urls: 'a b,#1', hash: {}, to: copy", sha256("other")))).fails("get", "hash mismatch");
    assert!(!lab.exists("copy"));
}

fn kops_assets_bring_their_own_hash() {
    let lab = Lab::new();
    lab.write("www/kubelet", "kubelet");
    let site = site(&lab);
    let mirrors = format!("{},{}", site.url("/gone"), site.url("/kubelet"));
    for (prefix, program) in [("", "sha256sum"), ("sha256:", "sha256sum"), ("", "sha1sum"), ("md5:", "md5sum")] {
        let hash = lab.sh(&format!("{program} www/kubelet | cut -d' ' -f1"));
        let run = lab.run(&plan(&format!("urls: '{prefix}{hash}@{mirrors}', to: kubelet"))).ok();
        assert_eq!(lab.read("kubelet"), "kubelet");
        assert_eq!(run.stderr.contains("can be forged"), program != "sha256sum");
        lab.sh("rm kubelet");
    }
    lab.run(&plan(&format!("urls: '{}@{mirrors}', to: kubelet", "a".repeat(40))))
        .fails("get", "hash mismatch: got sha1:");
}

fn a_wrong_config_is_refused_before_any_change() {
    let lab = Lab::new();
    lab.write("source", "bytes");
    let clash = format!("urls: '{}@file:source', hash: {}", sha256("a"), sha256("b"));
    for (with, reason) in [
        ("urls: source", "hash is missing"),
        ("urls: source, hash: 'sha256:abc'", "has 64 hex digits"),
        ("urls: source, hash: sidcar", "`sidecar` or `none`"),
        (&clash, "disagrees with the other hash"),
        ("urls: '', hash: none", "urls is empty"),
        ("urls: 'ftp://127.0.0.1/x', hash: none", "ftp:// is not known"),
        ("urls: source, hash: none, strip-components: 1", "needs `extract: true`"),
        ("urls: source, hash: none, max-unpacked: 3 parsecs", "is no size"),
        ("urls: source, hash: none, header: {}", "headers"),
    ] {
        lab.run(&plan(&format!("{with}, to: out"))).refused(reason);
    }
    assert!(!lab.exists("out"));
}

fn a_sidecar_is_a_digest_or_sha256sum_output() {
    let lab = Lab::new();
    lab.write("www/tool", "v1");
    let (site, hash, other) = (site(&lab), sha256("v1"), sha256("other"));
    let with = format!("urls: ['{}', '{}'], hash: sidecar, to: tool", site.url("/gone"), site.url("/tool?sig=1"));
    for (name, text) in [
        ("tool.sha256sum", format!("{hash}  -\n")),
        ("tool.sha256", hash.clone()),
        ("tool.sha256", format!("\u{feff}{}\r\n", hash.to_uppercase())),
        ("tool.sha256", format!("{other}  tool.asc\n{hash} *dist/tool\n")),
        ("tool.sha256", format!("SHA256 (tool) = {hash}\n")),
    ] {
        lab.sh("rm -f tool");
        lab.write(&format!("www/{name}"), text);
        lab.run(&plan(&with)).ok();
        assert_eq!(lab.read("tool"), "v1");
    }
    let downloads = || site.requests().iter().filter(|request| request.path == "/tool?sig=1").count();
    lab.run_again(&[]).unchanged();
    assert_eq!(downloads(), 5);
    lab.sh("cd www; printf v2 >tool; sha256sum tool >tool.sha256");
    lab.run_again(&[]).ok();
    lab.run(&plan("urls: www/tool, hash: sidecar, to: local")).ok();
    assert_eq!([lab.read("tool"), lab.read("local")], ["v2", "v2"]);
}

fn a_sidecar_that_holds_no_hash_is_an_error() {
    let lab = Lab::new();
    lab.write("www/tool", "v1");
    let site = site(&lab);
    lab.write_plan(&plan(&format!("urls: {}, hash: sidecar, to: tool", site.url("/tool"))));
    lab.run_again(&[]).fails("get", "tool.sha256: status 404");
    for (text, reason) in [
        ("\n".into(), "the sidecar is empty"),
        (format!("<html>\n{}\n</html>", sha256("v1")), "an HTML or XML page"),
        ("Not Found".into(), "holds no SHA-256"),
        (format!("{0}  a\n{0}  b\n", sha256("v1")), "none is tool"),
    ] {
        lab.write("www/tool.sha256", text);
        lab.run_again(&[]).fails("get", reason);
    }
    assert!(!lab.exists("tool") && site.requests().iter().all(|request| request.path != "/tool"));
}

fn without_a_hash_the_source_is_asked_whether_it_changed() {
    let (lab, current) = (Lab::new(), Arc::new(Mutex::new("v1")));
    let served = current.clone();
    let server = Server::start(&lab, move |request| {
        let version = *served.lock().unwrap();
        match request.header("if-none-match") {
            _ if request.path == "/untagged" => Reply::new(200, version),
            Some(tag) if tag == version => Reply::new(304, ""),
            _ => Reply::new(200, version).header("etag", version),
        }
    });
    for path in ["/tagged", "/untagged"] {
        *current.lock().unwrap() = "v1";
        lab.run(&plan(&format!("urls: {}, hash: none, to: out", server.url(path)))).ok();
        lab.run_again(&[]).unchanged();
        assert_eq!(server.requests().pop().unwrap().header("if-none-match"), (path == "/tagged").then_some("v1"));
        lab.write("out", "edited");
        lab.run_again(&[]).ok();
        assert_eq!(lab.read("out"), "v1");
        *current.lock().unwrap() = "v2";
        assert_eq!((&*lab.run_again(&[]).ok().status("get"), &*lab.read("out")), ("changed", "v2"));
    }
}

fn transport_compression_is_undone_unless_it_is_the_file_itself() {
    let lab = Lab::new();
    lab.sh("seq 200000 >text; gzip -k text; tar -czf text.tgz text");
    let [text, packed, archive] = ["text", "text.gz", "text.tgz"].map(|name| std::fs::read(lab.path(name)).unwrap());
    let hashes = [&text, &packed, &archive].map(sha256);
    let server = Server::start(&lab, move |request| match &*request.path {
        "/text" => Reply::new(200, &*packed).header("content-encoding", "gzip"),
        "/cut" => Reply::new(200, &packed[..9000]).header("content-encoding", "gzip"),
        "/odd" => Reply::new(200, &*packed).header("content-encoding", "br"),
        _ => Reply::new(200, &*archive).header("content-encoding", "gzip"),
    });
    let get = |path: &str, rest: &str| lab.run(&plan(&format!("urls: {}, {rest}", server.url(path))));
    get("/text", &format!("hash: {}, to: decoded", hashes[0])).ok();
    assert_contains(server.requests()[0].header("accept-encoding").unwrap(), "gzip");
    get("/text", "hash: none, to: unchecked").ok();
    get("/text", &format!("hash: {}, to: as-sent", hashes[1])).ok();
    get("/archive", &format!("hash: {}, to: tree, extract: true", hashes[2])).ok();
    lab.sh("cmp text decoded; cmp text unchecked; cmp text.gz as-sent; cmp text tree/text");
    get("/cut", "hash: none, to: out").fails("get", "cannot decompress it");
    get("/odd", "hash: none, to: out").fails("get", "unknown Content-Encoding \"br\"");
    assert!(!lab.exists("out"));
}

fn a_compressed_file_is_stored_decompressed() {
    let lab = Lab::new();
    lab.sh("mkdir www; cd www; seq 90000 >a; seq 7 >b; cat a b >tool; sha256sum tool >tool.sha256
        for f in a b; do gzip <$f >>tool.gz; xz -1 <$f >>tool.xz; zstd -q <$f >>tool.zst; done
        head -c 700 /dev/zero >>tool.gz; cp tool.zst bad.zst; truncate -s -1 bad.zst; printf '\\001' >>bad.zst");
    let site = site(&lab);
    for ending in ["gz", "xz", "zst"] {
        let urls = format!("urls: {}, decompress: true", site.url(&format!("/tool.{ending}")));
        lab.run(&plan(&format!("{urls}, hash: sidecar, hash-of: decompressed, to: late"))).ok();
        let hash = sha256(std::fs::read(lab.path(&format!("www/tool.{ending}"))).unwrap());
        lab.run(&plan(&format!("{urls}, hash: {hash}, to: early"))).ok();
        let requests = site.requests().len();
        lab.run_again(&[]).unchanged();
        assert_eq!(site.requests().len(), requests);
        lab.sh("cmp www/tool late; cmp www/tool early; rm late early");
        lab.run(&plan(&format!("{urls}, hash: {hash}, hash-of: decompressed, to: out"))).fails("get", "hash mismatch");
    }
    lab.run(&plan("urls: www/tool, hash: none, decompress: true, to: out")).fails("get", "not gzip, xz or zstd");
    lab.run(&plan("urls: www/bad.zst, hash: none, decompress: true, to: out")).fails("get", "doesn't match checksum");
    assert!(!lab.exists("out"));
}

fn headers_stay_with_their_origin_and_secrets_out_of_sight() {
    let lab = Lab::new();
    lab.write("token", "marker-token\n");
    let store = Server::start(&lab, |_| Reply::new(200, "bytes").header("etag", "1"));
    let target = store.url("/blob");
    let front = Server::start(&lab, move |_| Reply::redirect(&target));
    let with = format!(
        "urls: '{}', hash: none, to: out, headers: {{Authorization: 'Bearer ${{{{ secrets.token }}}}'}}",
        front.url("/file?signature=marker-query")
    );
    let run = lab.run(&format!("secrets: {{token: {{file: token}}}}\n{}", plan(&with))).ok();
    assert_eq!(lab.read("out"), "bytes");
    assert_eq!(front.requests()[0].header("authorization"), Some("Bearer marker-token"));
    assert_eq!(store.requests()[0].header("authorization"), None);
    assert!(!(run.stderr + &run.stdout + &lab.sh("find state -type f -exec cat {} +")).contains("marker"));
}

fn proxy_variables_and_the_proxy_key_are_honoured() {
    let lab = Lab::new();
    let (origin, proxy) =
        (Server::start(&lab, |_| Reply::new(200, "direct")), Server::start(&lab, |_| Reply::new(200, "proxied")));
    let route = |key: &str, variables: &[(&str, &str)]| {
        lab.write_plan(&plan(&format!("urls: {}, hash: none, to: out, {key}", origin.url("/file"))));
        Run::of(lab.run_command("plan.yaml").envs(variables.iter().copied())).ok();
        lab.read("out")
    };
    let address = proxy.url("");
    assert_eq!(route("", &[("http_proxy", &address)]), "proxied");
    assert_eq!(proxy.requests()[0].path, origin.url("/file"));
    assert_eq!(route("", &[("http_proxy", &address), ("no_proxy", "other.example,127.0.0.1")]), "direct");
    assert_eq!(route("proxy: none", &[("http_proxy", &address)]), "direct");
    assert_eq!(route(&format!("proxy: 'me:pw@127.0.0.1:{}'", proxy.port), &[]), "proxied");
    assert_eq!(proxy.requests()[1].header("proxy-authorization"), Some("Basic bWU6cHc="));
}

fn an_allow_block_bounds_the_mirrors() {
    let lab = Lab::new();
    let server = Server::start(&lab, |_| Reply::new(200, "bytes"));
    let plan = plan(&format!("urls: {}, hash: none, to: out", server.url("/other/file")));
    let allowing =
        |path| format!("{plan}    allow: {{write: [$DIR], http: ['GET {} +redirects']}}\n", server.url(path));
    lab.run(&allowing("/granted/")).refused("/other/file");
    assert!(server.requests().is_empty());
    lab.run(&allowing("/other/")).ok();
}

/// Makes `ca.pem`, and serves HTTPS with a certificate from each date in turn, staying with the last.
/// A date may be `START-END`.
fn secure_server(lab: &Lab, valid_from: &[&str]) -> String {
    lab.write(
        "ca.cnf",
        "[ca]\ndefault_ca=ca\ndatabase=index\nserial=serial\nnew_certs_dir=.\ndefault_md=sha256\npolicy=policy\n\
         unique_subject=no\nx509_extensions=leaf\n[policy]\ncommonName=supplied\n[leaf]\nsubjectAltName=IP:127.0.0.1\n",
    );
    lab.sh("key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'; touch index; echo 01 >serial
        openssl req -x509 $key -keyout ca.key -subj /CN=ca -out ca.pem; openssl req $key -keyout leaf.key -subj /CN=leaf -out leaf.csr");
    let configs: Vec<_> = (valid_from.iter())
        .map(|dates| {
            let (date, end_date) = dates.split_once('-').unwrap_or((dates, "21000101"));
            lab.sh(&format!(
                "openssl ca -batch -notext -config ca.cnf -cert ca.pem -keyfile ca.key -in leaf.csr -out leaf.pem \
                 -startdate {date}000000Z -enddate {end_date}000000Z"
            ));
            let chain = vec![CertificateDer::from_pem_file(lab.path("leaf.pem")).unwrap()];
            let key = PrivateKeyDer::from_pem_file(lab.path("leaf.key")).unwrap();
            #[allow(deprecated, reason = "it is the provider that the host is built with")]
            let builder = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
            Arc::new(
                builder
                    .with_safe_default_protocol_versions()
                    .unwrap()
                    .with_no_client_auth()
                    .with_single_cert(chain, key)
                    .unwrap(),
            )
        })
        .collect();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}/file", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (count, socket) in listener.incoming().flatten().enumerate() {
            let connection = rustls::ServerConnection::new(configs[count.min(configs.len() - 1)].clone()).unwrap();
            let mut stream = rustls::StreamOwned::new(connection, socket);
            if BufReader::new(&mut stream).lines().map_while(Result::ok).any(|line| line.is_empty()) {
                Reply::new(200, "secure").write(&mut stream).and_then(|()| stream.flush()).unwrap();
            }
        }
    });
    url
}

fn a_private_ca_is_trusted_only_when_given() {
    let lab = Lab::new();
    let with = format!("urls: {}, hash: none, to: out", secure_server(&lab, &["20200101"]));
    lab.run(&plan(&with)).fails("get", "CA");
    assert!(!lab.exists("out"));
    lab.run(&plan(&format!("{with}, ca: ca.pem"))).ok();
    assert_eq!(lab.read("out"), "secure");
}

fn a_certificate_that_is_not_yet_valid_is_retried() {
    let lab = Lab::new();
    let url = secure_server(&lab, &["20990101", "20990101", "20200101"]);
    let run = lab.run(&plan(&format!("urls: {url}, hash: none, to: out, ca: ca.pem"))).ok();
    assert_contains(&run.stderr, "not yet valid: it starts at 2099-01-01T00:00:00Z, and this machine's clock says 20");
    assert_eq!(lab.read("out"), "secure");
}

fn expired_certificate_is_retried() {
    let lab = Lab::new();
    let url = secure_server(&lab, &["20200101-20210101", "20200101-20210101", "20200101"]);
    let run = lab.run(&plan(&format!("urls: {url}, hash: none, to: out, ca: ca.pem"))).ok();
    assert_contains(&run.stderr, "expired at 2021-01-01T00:00:00Z, and this machine's clock says 20");
    assert_eq!(lab.read("out"), "secure");
}
