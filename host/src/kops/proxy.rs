//! The block that kops writes for a cluster with an `egressProxy`.

use super::shape::{Shape, all, any};
use super::shell::Statement;

pub struct Proxy {
    pub url: String,
    pub excludes: String,
}

/// The proxy, if the block starts here.
pub fn at_start(statements: &[Statement]) -> Option<Proxy> {
    let (lines, redirect) = match statements.split_first()? {
        (first, rest) if first.tokens == ["{"] => (rest, ""),
        _ => (statements, ">> /etc/environment"),
    };
    // Those would not stay text in the patterns, nor in the files that the block writes.
    let value = |index: usize, name: &str| {
        let value = lines.get(index)?.value(&format!("echo {name}=… {redirect}"));
        value.filter(|value| !value.contains(['"', '\'', '\\', '$', '`', '…']) && !value.contains(char::is_control))
    };
    Some(Proxy { url: value(0, "http_proxy")?, excludes: value(2, "no_proxy").unwrap_or_default() })
}

impl Proxy {
    pub fn block(&self) -> Shape {
        let Self { url, excludes } = self;
        let variables = [("http_proxy", url), ("https_proxy", url), ("no_proxy", excludes), ("NO_PROXY", excludes)];
        let echo_each =
            |redirect: &str| variables.map(|(name, value)| format!("echo '{name}={value}' {redirect}")).join("\n");
        // Older releases refer to the variables, and newer ones repeat their values.
        let either = |pattern: &str| any![pattern, pattern.replace("$http_proxy", url).replace("$no_proxy", excludes)];
        let apt = either(r#"echo "Acquire::http::Proxy \"$http_proxy\";" > /etc/apt/apt.conf.d/30proxy;;"#);
        all![
            any![echo_each(">> /etc/environment"), all!["{", echo_each(""), "} >> /etc/environment"]],
            any!["while read in; do export $in", "while read -r in; do export ${in?}"],
            "done < /etc/environment; case $(cat /proc/version) in",
            any![all!["*[Dd]ebian*)", apt.clone(), "*[Uu]buntu*)"], "*[Dd]ebian* | *[Uu]buntu*)"],
            apt,
            "*[Rr]ed[Hh]at*)",
            any![
                either(r#"echo "proxy=$http_proxy" >> /etc/yum.conf"#),
                "echo http_proxy=$http_proxy >> /etc/yum.conf"
            ],
            ";; esac",
            either(concat!(
                r#"echo "DefaultEnvironment=\"http_proxy=$http_proxy\" \"https_proxy=$http_proxy\" "#,
                r#"\"NO_PROXY=$no_proxy\" \"no_proxy=$no_proxy\"" >> /etc/systemd/system.conf"#
            )),
            "systemctl daemon-reload; systemctl daemon-reexec",
        ]
    }
}
