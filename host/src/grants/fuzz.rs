use bootwright_fuzz::{as_text, fuzz};

use super::{RunPattern, UrlGrant};

/// A grant covers itself, and so does the text that a user is told to paste into `allow`.
#[test]
fn url_grant() {
    let seeds =
        ["GET,PUT https://*.a.example:8443/b/%2e/ +redirects +safe?a=b", "* http://[::1]/é", "tcp://10.0.0.1:22"];
    fuzz("url_grant", seeds, |bytes| {
        as_text(bytes, |text| {
            let Ok(grant) = UrlGrant::parse(text) else { return false };
            assert!(grant.covers(&grant), "{grant}");
            assert_eq!(UrlGrant::parse(&grant.to_string()).unwrap().to_string(), grant.to_string());
            true
        })
    });
}

/// Two patterns and a command, a line each. A pattern matches all that one which it covers does.
#[test]
fn run_grant() {
    fuzz("run_grant", ["git **\n+safe git * -q **\ngit pull -q a", "/a * b\n/a c b\n/a c b"], |bytes| {
        as_text(bytes, |text| {
            let mut lines = text.lines().map(|line| line.split(' ').map(String::from).collect::<Vec<_>>());
            let mut pattern = || RunPattern::new(lines.next()?).ok();
            let (Some(wide), Some(narrow), Some(argv)) = (pattern(), pattern(), lines.next()) else { return false };
            assert!(wide.covers(&wide) && RunPattern::new(wide.words()).unwrap() == wide);
            assert!(!wide.covers(&narrow) || !narrow.matches(&argv) || wide.matches(&argv));
            true
        })
    });
}
