//! A kubeconfig as kubeadm and kubectl write it: one cluster, one user, and the PEM texts inside.

use base64::prelude::{BASE64_STANDARD, Engine};

const SERVER: &str = "server:";
const CA: &str = "certificate-authority-data:";
const CERTIFICATE: &str = "client-certificate-data:";
const KEY: &str = "client-key-data:";

#[derive(Clone, PartialEq)]
pub struct Kubeconfig {
    pub server: String,
    pub ca: String,
    pub certificate: String,
    pub key: String,
}

impl Kubeconfig {
    /// `None` for a kubeconfig of any other form.
    pub fn parse(text: &str) -> Option<Self> {
        let decoded = |field| String::from_utf8(BASE64_STANDARD.decode(only_value(text, field)?).ok()?).ok();
        // An anchor, an alias or a tag would take a YAML parser.
        let server = only_value(text, SERVER).filter(|url| url.starts_with(char::is_alphanumeric))?.into();
        Some(Self { server, ca: decoded(CA)?, certificate: decoded(CERTIFICATE)?, key: decoded(KEY)? })
    }

    pub fn new_file(&self, user: &str) -> String {
        self.update(&format!(
            "\
apiVersion: v1
kind: Config
clusters:
- name: kubernetes
  cluster:
    {SERVER}
    {CA}
users:
- name: '{user}'
  user:
    {CERTIFICATE}
    {KEY}
contexts:
- name: '{user}@kubernetes'
  context:
    cluster: kubernetes
    user: '{user}'
current-context: '{user}@kubernetes'
"
        ))
    }

    /// Puts these values into a file, and keeps the rest, such as a namespace that its user chose.
    pub fn update(&self, text: &str) -> String {
        let encoded = |pem| BASE64_STANDARD.encode(pem);
        let values = [
            (SERVER, self.server.clone()),
            (CA, encoded(&self.ca)),
            (CERTIFICATE, encoded(&self.certificate)),
            (KEY, encoded(&self.key)),
        ];
        let update = |line: &str| {
            let indent = indentation(line);
            match values.iter().find(|(field, _)| line.trim_start().starts_with(field)) {
                Some((field, value)) => format!("{indent}{field} {value}\n"),
                None => format!("{line}\n"),
            }
        };
        text.lines().map(update).collect()
    }
}

fn indentation(line: &str) -> &str {
    &line[..line.len() - line.trim_start().len()]
}

/// `None` unless the field occurs once, with all of its value on its line, as `update` needs it.
fn only_value<'a>(text: &'a str, field: &str) -> Option<&'a str> {
    let mut lines = text.lines().map(|line| (indentation(line).len(), line.trim()));
    let (depth, rest) = lines.find_map(|(depth, line)| Some((depth, line.strip_prefix(field)?)))?;
    let mut later = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).peekable();
    let goes_on = later.peek().is_some_and(|(next_depth, _)| *next_depth > depth);
    let value = rest.split(" #").next()?.trim().trim_matches(['"', '\'']);
    let is_word = !value.is_empty() && !value.contains(char::is_whitespace);
    (is_word && !goes_on && !later.any(|(_, line)| line.starts_with(field))).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::Kubeconfig;

    fn sample(server: &str, certificate: &str) -> Kubeconfig {
        Kubeconfig { server: server.into(), ca: "ca".into(), certificate: certificate.into(), key: "the key".into() }
    }

    #[test]
    fn however_it_was_saved_it_is_read_and_renewed() {
        let (old, new) = (sample("https://k:1", "old"), sample("https://[::1]:2", "new"));
        let clean = old.new_file("me");
        for text in [
            clean.clone(),
            clean.replace('\n', "\r\n"),
            clean.replace('\n', "  \n"),
            clean.trim_end().into(),
            format!("---\n{}", clean.replace('\n', " # why\n\n      # server: https://old:1\n")),
            clean.replace("https://k:1", "'https://k:1'").replace("Y2E=", "\"Y2E=\""),
            clean.replace("  cluster:\n", "  cluster: &k\n"),
        ] {
            assert!(Kubeconfig::parse(&text) == Some(old.clone()), "{text}");
            assert!(Kubeconfig::parse(&new.update(&text)) == Some(new.clone()), "{text}");
        }
    }

    #[test]
    fn a_form_that_a_renewal_would_damage_is_not_read() {
        let clean = sample("https://k:1", "old").new_file("me");
        for (plain, written) in [
            ("https://k:1", "&url https://k:1"),
            ("https://k:1", "*url"),
            ("https://k:1", ">-\n      https://k:1"),
            ("https://k:1", "\n      https://k:1"),
            ("dGhlIGtleQ==", "dGhl\n      IGtleQ=="),
            ("dGhlIGtleQ==", "'dGhl\n      IGtleQ=='"),
            ("dGhlIGtleQ==", "!!binary dGhlIGtleQ=="),
            ("users:", "- cluster:\n    server: https://other:1\nusers:"),
        ] {
            assert!(Kubeconfig::parse(&clean.replace(plain, written)).is_none(), "{written}");
        }
    }
}
