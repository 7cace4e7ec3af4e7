//! URL and command grants against models of them. Nothing is resolved, sent or run.
//!
//! A URL is built from parts whose meaning is known, each in one of its spellings. The model judges
//! the meanings, and the grant the text.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use url::Url;

use super::{RunPattern, UrlGrant};
use crate::property::cases;

/// A meaning, and a way to write it.
type Spelt = (&'static str, &'static str);

const HOSTS: &[Spelt] = &[
    ("a.test", "a.test"),
    ("a.test", "A.Test"),
    ("a.test", "%61.test"),
    ("b.a.test", "b.a.test"),
    ("c.b.a.test", "c.B.a.test"),
    ("ba.test", "ba.test"),
    ("a.test.evil.test", "a.test.evil.test"),
    ("é.a.test", "É.a.test"),
    ("é.a.test", "xn--9ca.a.test"),
    ("loopback4", "127.0.0.1"),
    ("loopback4", "0x7f.1"),
    ("loopback4", "2130706433"),
    ("loopback6", "[::1]"),
    ("loopback6", "[0:0:0:0:0:0:0:1]"),
    ("metadata.google.internal", "Metadata.Google.Internal"),
    ("other.google.internal", "other.google.internal"),
];
const WILDCARDS: &[Spelt] = &[("*.a.test", "*.A.test"), ("*.test", "*.test"), ("*.internal", "*.internal")];
/// The scheme and port that are meant, and those that are written.
const ORIGINS: &[(&str, Spelt)] = &[
    ("https 443", ("https", "")),
    ("https 443", ("HTTPS", ":443")),
    ("https 443", ("https", ":0443")),
    ("https 80", ("https", ":80")),
    ("http 80", ("http", "")),
    ("http 80", ("http", ":80")),
    ("http 443", ("http", ":443")),
];
const NAMES: &[Spelt] = &[
    ("a", "a"),
    ("a", "%61"),
    ("b", "b"),
    ("A", "A"),
    ("ab", "ab"),
    ("a/b", "a%2fb"),
    ("a/b", "a%2Fb"),
    ("..a", "..a"),
];
/// `climb` is a `..` that only some servers would see.
const TRICKS: &[Spelt] = &[
    (".", "."),
    (".", "%2e"),
    ("", ""),
    ("..", ".."),
    ("..", "%2E%2e"),
    ("..", ".%2e"),
    ("climb", "..%2fb"),
    ("climb", "b%2F%2e%2e"),
    ("climb", "..%5Cb"),
    ("climb", "..;b"),
];

#[derive(Clone, Debug)]
struct Address {
    origin: (&'static str, Spelt),
    host: Spelt,
    path: Vec<Spelt>,
}

#[derive(Clone, Debug)]
struct Grant {
    methods: &'static str,
    address: Address,
    redirects: bool,
}

#[derive(Clone, Debug)]
struct Request {
    method: &'static str,
    address: Address,
    user: &'static str,
    separator: &'static str,
    tail: &'static str,
}

impl Address {
    fn text(&self, user: &str, separator: &str) -> String {
        let (scheme, port) = self.origin.1;
        let path: Vec<&str> = self.path.iter().map(|(_, written)| *written).collect();
        format!("{scheme}://{user}{}{port}/{}", self.host.1, path.join(separator))
    }

    /// Where a server arrives.
    fn names(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for (meant, _) in &self.path {
            match *meant {
                "." => {}
                ".." => drop(names.pop()),
                name => names.push(name),
            }
        }
        names.retain(|name| !name.is_empty());
        names
    }
}

impl Grant {
    fn parsed(&self) -> UrlGrant {
        let redirects = if self.redirects { " +redirects" } else { "" };
        UrlGrant::parse(&format!("{} {}{redirects}", self.methods, self.address.text("", "/"))).unwrap()
    }

    fn should_permit(&self, request: &Request) -> bool {
        let (ours, theirs) = (&self.address, &request.address);
        let methods = self.methods.replace("GET", "GET,HEAD").replace('*', request.method);
        let host = match ours.host.0.strip_prefix("*.") {
            Some(_) if theirs.host.0 == "metadata.google.internal" => false,
            Some(parent) => theirs.host.0.match_indices('.').any(|(dot, _)| &theirs.host.0[dot + 1..] == parent),
            None => ours.host.0 == theirs.host.0,
        };
        methods.split(',').any(|method| method == request.method)
            && ours.origin.0 == theirs.origin.0
            && host
            && theirs.names().starts_with(&ours.names())
            && !theirs.names().contains(&"climb")
    }
}

impl Request {
    fn url(&self) -> Url {
        (self.address.text(self.user, self.separator) + self.tail).parse().unwrap()
    }
}

/// Most are at one origin and a few hosts, or hardly a request would be permitted.
fn address(hosts: &'static [Spelt], path: impl Strategy<Value = Vec<Spelt>>) -> impl Strategy<Value = Address> {
    let origin = prop_oneof![4 => select(&ORIGINS[..3]), 1 => select(ORIGINS)];
    let host = prop_oneof![select(&hosts[..hosts.len().min(4)]), select(hosts)];
    (origin, host, path).prop_map(|(origin, host, path)| Address { origin, host, path })
}

fn grant() -> impl Strategy<Value = Grant> {
    let path = || vec(prop_oneof![select(&NAMES[..2]), select(NAMES)], 0..3);
    let address = prop_oneof![address(HOSTS, path()), address(WILDCARDS, path())];
    (select(&["GET", "HEAD", "GET,POST", "*"][..]), address, any::<bool>())
        .prop_map(|(methods, address, redirects)| Grant { methods, address, redirects })
}

fn request() -> impl Strategy<Value = Request> {
    let path = vec(prop_oneof![select(&NAMES[..2]), select(NAMES), select(TRICKS)], 0..5);
    let user = select(&["", "a.test@", "a.test:443@", "b.a.test%2Fa@"][..]);
    let tail = select(&["", "?/../a", "#/../a", "?@a.test/a"][..]);
    (select(&["GET", "HEAD", "POST"][..]), address(HOSTS, path), user, select(&["/", "\\"][..]), tail)
        .prop_map(|(method, address, user, separator, tail)| Request { method, address, user, separator, tail })
}

fn words(from: &'static [&str], most: usize) -> impl Strategy<Value = Vec<String>> {
    let program = prop_oneof![4 => Just("git"), 1 => Just("/bin/git")];
    (program, vec(select(from), 0..=most))
        .prop_map(|(program, rest)| [program].into_iter().chain(rest).map(Into::into).collect())
}

fn pattern() -> impl Strategy<Value = Vec<String>> {
    words(&["a", "a*", "", "*", "*", "**", "**"], 3)
}

fn should_match(pattern: &[String], argv: &[String]) -> bool {
    match (pattern, argv) {
        ([only], _) if only == "**" => true,
        ([wanted, pattern @ ..], [word, argv @ ..]) => (wanted == "*" || wanted == word) && should_match(pattern, argv),
        _ => pattern.is_empty() && argv.is_empty(),
    }
}

/// Every command that can tell two patterns apart: `other` is in none of them.
fn all_commands() -> Vec<Vec<String>> {
    let mut all: Vec<Vec<String>> = vec![vec!["git".into()], vec!["/bin/git".into()]];
    let mut extended = 0;
    while all[extended].len() < 5 {
        let start = all[extended].clone();
        all.extend(["a", "a*", "", "**", "other"].map(|word| [&start[..], &[word.into()]].concat()));
        extended += 1;
    }
    all
}

proptest! {
    #![proptest_config(cases(512))]

    #[test]
    fn a_url_grant_permits_what_it_means_in_any_spelling(grant in grant(), requests in vec(request(), 16)) {
        let parsed = grant.parsed();
        prop_assert!(UrlGrant::parse(&parsed.to_string()).unwrap() == parsed, "{parsed} reads back as another grant");
        for request in requests {
            let (url, expected) = (request.url(), grant.should_permit(&request));
            prop_assert_eq!(parsed.permits(request.method, &url), expected, "{}: {} {}", parsed, request.method, url);
        }
    }

    #[test]
    fn a_url_grant_permits_all_that_those_it_covers_do(grants in vec(grant(), 8), requests in vec(request(), 16)) {
        let parsed: Vec<UrlGrant> = grants.iter().map(Grant::parsed).collect();
        for (wide, ceiling) in grants.iter().zip(&parsed) {
            prop_assert!(ceiling.covers(ceiling));
            for (narrow, asked) in grants.iter().zip(&parsed).filter(|(_, asked)| ceiling.covers(asked)) {
                prop_assert!(wide.redirects || !narrow.redirects);
                let escape = requests.iter().find(|it| narrow.should_permit(it) && !wide.should_permit(it));
                prop_assert!(escape.is_none(), "{ceiling} covers {asked}, but not {escape:?}");
            }
        }
    }

    #[test]
    fn a_run_grant_matches_word_for_word(
        pattern in pattern(),
        commands in vec(words(&["a", "ab", "a*", "a a", "", "*", "**"], 4), 16),
    ) {
        let grant = RunPattern::new(pattern.clone()).unwrap();
        for argv in commands {
            prop_assert_eq!(grant.matches(&argv), should_match(&pattern, &argv), "{:?}", argv);
        }
    }

    #[test]
    fn a_run_grant_covers_another_just_if_it_matches_all_its_commands(wide in pattern(), narrow in pattern()) {
        static COMMANDS: std::sync::LazyLock<Vec<Vec<String>>> = std::sync::LazyLock::new(all_commands);
        let expected = COMMANDS.iter().all(|argv| !should_match(&narrow, argv) || should_match(&wide, argv));
        prop_assert_eq!(RunPattern::new(wide).unwrap().covers(&RunPattern::new(narrow).unwrap()), expected);
    }
}
