use bootwright_fuzz::{as_text, fuzz, samples};

use crate::{Flags, Kubeconfig};

/// The arguments are the same flags again, if they are quoted as for a shell.
#[test]
fn flag_file() {
    let seeds = samples("examples", |path| path.contains("/flags/"));
    let odd = "\u{feff}--a='b c' -d -1 \\ \r\n# e\\\n--f_g=\"h\\\"\" --i=j,\\\nk";
    fuzz("flag_file", seeds.into_iter().chain([odd.into()]), |bytes| {
        as_text(bytes, |text| {
            let Ok(flags) = Flags::parse(text) else { return false };
            let arguments: Vec<String> = flags.arguments().collect();
            assert_eq!(Flags::parse(&shlex::try_join(arguments.iter().map(String::as_str)).unwrap()).unwrap(), flags);
            true
        })
    });
}

fn issued(server: &str) -> Kubeconfig {
    Kubeconfig { server: server.into(), ca: "ca".into(), certificate: server.into(), key: "key".into() }
}

/// A kubeconfig that `pki` can read, it can renew.
#[test]
fn renewal() {
    let clean = issued("https://k:1").new_file("me");
    fuzz("renewal", [clean.replace('\n', " # a\r\n"), clean], |bytes| {
        as_text(bytes, |text| {
            let (Some(_), new) = (Kubeconfig::parse(text), issued("https://new:2")) else { return false };
            assert!(Kubeconfig::parse(&new.update(text)) == Some(new));
            true
        })
    });
}
