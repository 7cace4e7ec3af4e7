//! Reads kubeconfigs as kubectl does.

use base64::prelude::*;
use bootwright_cluster::at_most;
use bootwright_sdk::prelude::*;
use serde_json::Value;

use crate::access::{Access, Material};
use crate::config::Config;
use crate::manifest::Text;

const MAX_MEBIBYTES: usize = 4;
const UNSUPPORTED: [&str; 8] =
    ["exec", "auth-provider", "username", "password", "as", "as-uid", "as-groups", "as-user-extra"];

/// Which kubeconfigs to read, and which of their contexts.
pub struct Choice {
    pub files: Vec<Path>,
    context: Option<String>,
}

impl Choice {
    pub fn of(config: &Config) -> Result<Self> {
        let (mut files, mut context) = (config.kubeconfig.as_deref(), config.context.as_deref());
        let mut words = config.kubectl_options.as_deref().unwrap_or_default().split_whitespace();
        while let Some(word) = words.next() {
            match word.split_once('=').or_else(|| Some((word, words.next()?))) {
                Some(("--kubeconfig", value)) => files = Some(value),
                Some(("--context", value)) => context = Some(value),
                _ => {
                    let flag = word.split('=').next().unwrap_or_default();
                    return Err(Error::invalid(format!(
                        "kubectl-options: cannot use {flag}: only --kubeconfig=FILE and --context=NAME are read; \
                         put the server and the credentials in a kubeconfig"
                    )));
                }
            }
        }
        let files: Vec<_> =
            files.unwrap_or_default().split(':').filter(|file| !file.is_empty()).map(Path::new).collect();
        if files.is_empty() && config.in_cluster.is_none() {
            return Err(Error::invalid("give `kubeconfig`, or `in-cluster` in a pod"));
        }
        Ok(Self { files, context: context.map(Into::into) })
    }

    /// `None` if there is no kubeconfig that `read` can find, and this is no pod.
    pub fn access(&self, config: &Config, read: fn(&str) -> Result<Option<Vec<u8>>>) -> Result<Option<Access>> {
        let mut files = Vec::new();
        for path in &self.files {
            files.extend(read(path)?.map(|bytes| parse(path, &bytes)).transpose()?);
        }
        if files.is_empty() {
            return Ok(config.in_cluster.as_ref().and_then(Access::in_cluster));
        }
        let names: Vec<&str> = files.iter().map(|(path, _)| &**path).collect();
        Access::from_kubeconfigs(&files, self.context.as_deref()).context(names.join(":")).map(Some)
    }
}

impl Access {
    pub fn from_kubeconfigs(files: &[(Path, Value)], context: Option<&str>) -> Result<Self, String> {
        let current = || files.iter().find_map(|(_, file)| text(file, "current-context").transpose());
        let context = context.map(Ok).or_else(current).transpose()?;
        let context = context.ok_or("it has no current-context: set one, or give `context`")?;
        let context = Section::named(files, "context", context)?;
        let cluster =
            Section::named(files, "cluster", context.text("cluster")?.ok_or("its context names no cluster")?)?;
        let mut access = Self {
            server: base_url(cluster.text("server")?.ok_or("its cluster has no server")?)?,
            server_name: cluster.text("tls-server-name")?.map(Into::into),
            skip_verify: cluster.fields["insecure-skip-tls-verify"] == true,
            proxy: cluster.text("proxy-url")?.map(Into::into),
            ca: cluster.material("certificate-authority")?,
            ..Self::default()
        };
        if access.skip_verify && access.ca.is_some() {
            return Err("its cluster has both a certificate authority and insecure-skip-tls-verify: drop one".into());
        }
        // Credentials never travel in the clear.
        if let Some(name) = context.text("user")?.filter(|_| access.server.starts_with("https://")) {
            access.sign_in(&Section::named(files, "user", name)?).map_err(|cause| format!("user {name}: {cause}"))?;
        }
        Ok(access)
    }

    fn sign_in(&mut self, user: &Section) -> Result<(), String> {
        let is_set = |value: &Value| !matches!(value.to_string().as_str(), "null" | "\"\"" | "[]" | "{}");
        if let Some(form) = UNSUPPORTED.iter().find(|form| is_set(&user.fields[**form])) {
            return Err(format!("`{form}` is not supported: use a client certificate, `token` or `tokenFile`"));
        }
        self.token = user.file("tokenFile")?.or(user.text("token")?.map(|token| Material::Inline(token.into())));
        self.certificate_and_key = match (user.material("client-certificate")?, user.material("client-key")?) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return Err("a client certificate and its key go together, and one is missing".into()),
        };
        Ok(())
    }
}

pub fn parse(path: &Path, bytes: &[u8]) -> Result<(Path, Value)> {
    let text = Text::decode(at_most(MAX_MEBIBYTES, path, bytes)?);
    let first = text.documents().find(|document| !document.as_ref().is_ok_and(|document| document.value.is_null()));
    let document =
        first.transpose().map_err(|error| Error::failed(format!("{path}:{}: {}", error.line, error.cause)))?;
    Ok((path.clone(), document.map(|document| document.value).unwrap_or_default()))
}

fn text<'a>(fields: &'a Value, key: &str) -> Result<Option<&'a str>, String> {
    match &fields[key] {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text.as_str()).filter(|text| !text.is_empty())),
        _ => Err(format!("`{key}` is not text: put it in quotes")),
    }
}

/// The path of each request is appended to it. The error does not quote it, since it may hold a password.
fn base_url(server: &str) -> Result<String, String> {
    let server = server.trim().trim_end_matches('/');
    let (scheme, rest) = server.split_once("://").unwrap_or(("https", server));
    let scheme = scheme.to_ascii_lowercase();
    let is_stray = |c: char| c.is_whitespace() || c.is_control() || "?#\\".contains(c);
    if !matches!(&*scheme, "http" | "https") || rest.contains(is_stray) {
        return Err("its server is not https://HOST[:PORT][/PATH], with no blank, `?` or `#`".into());
    }
    Ok(format!("{scheme}://{rest}"))
}

/// A context, a cluster or a user, with the file that its relative paths start at.
struct Section<'a> {
    file: &'a Path,
    fields: &'a Value,
}

impl<'a> Section<'a> {
    /// The first file to define a name wins.
    fn named(files: &'a [(Path, Value)], sort: &str, name: &str) -> Result<Self, String> {
        let find = |(file, config): &'a (Path, Value)| {
            let entry = config[format!("{sort}s")].as_array()?.iter().find(|entry| entry["name"] == name)?;
            Some(Self { file, fields: &entry[sort] })
        };
        files.iter().find_map(find).ok_or_else(|| format!("it has no {sort} named {name}"))
    }

    fn text(&self, key: &str) -> Result<Option<&'a str>, String> {
        text(self.fields, key)
    }

    fn file(&self, key: &str) -> Result<Option<Material>, String> {
        Ok(self.text(key)?.map(|path| Material::File(self.file.parent().join(path))))
    }

    fn material(&self, key: &str) -> Result<Option<Material>, String> {
        let Some(encoded) = self.text(&format!("{key}-data"))? else { return self.file(key) };
        let bytes = BASE64_STANDARD
            .decode(encoded.replace(char::is_whitespace, ""))
            .map_err(|_| format!("{key}-data is not base64"))?;
        Ok(Some(Material::Inline(Text::decode(&bytes).into())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn access(files: &[(&str, &str)]) -> Result<Access, String> {
        let files: Vec<_> =
            files.iter().map(|(path, text)| parse(&Path::new(path), text.as_bytes()).unwrap()).collect();
        Access::from_kubeconfigs(&files, None)
    }

    fn kubeconfig(cluster: &str, user: &str) -> String {
        format!(
            "current-context: c\ncontexts: [{{name: c, context: {{cluster: k, user: u}}}}]\n\
             clusters: [{{name: k, cluster: {{{cluster}}}}}]\nusers: [{{name: u, user: {{{user}}}}}]"
        )
    }

    #[test]
    fn the_first_file_to_define_a_name_wins_and_anchors_its_paths() {
        let second = kubeconfig(
            "server: 'https://k:6443/', certificate-authority: ca.crt, proxy-url: 'http://u:p@[::1]'",
            "token: t",
        );
        let first = "users: [{name: u, user: {tokenFile: ../token}}]";
        let grants = access(&[("/a/b/one", first), ("/c/two", &second)]).unwrap().grant(Grants::default());
        assert_eq!(grants.read, ["/c/ca.crt", "/a/token"]);
        assert_eq!(
            grants.http,
            [
                "tcp://[::1]:80",
                "GET,POST,PUT,PATCH,DELETE https://k:6443",
                "POST,PATCH https://k:6443 +safe?dryRun=All"
            ]
        );
    }

    #[test]
    fn how_a_kubeconfig_was_saved_makes_no_difference() {
        let clean = "current-context: c\ncontexts:\n- name: c\n  context:\n    cluster: k\n    user: u\n\
            clusters:\n- name: k\n  cluster:\n    server: https://k:6443\n    certificate-authority-data: dGhlIGNh\n\
            users:\n- name: u\n  user:\n    tokenFile: mes clés/été\n";
        let json = parse(&Path::new("/k"), clean.as_bytes()).unwrap().1;
        let reworded = [
            clean.replace("https://k:6443", "'HTTPS://k:6443/ '").replace("mes clés/été", r#""mes cl\xe9s/été""#),
            clean.replace("cluster: k", "cluster: &k k").replace("name: k", "name: *k"),
            clean.replace("https://", "").replace("dGhlIGNh", "dGhl\n      IGNh"),
            clean.replace("dGhlIGNh", "|\n      dGhl\n      IGNh"),
            // The certificate itself had a byte-order mark.
            clean.replace("dGhlIGNh", "77u/dGhlIGNh"),
            format!("{json:#}"),
        ];
        for bytes in [clean.into()].iter().chain(&reworded).flat_map(|text| crate::manifest::tests::as_saved(text)) {
            let access = Access::from_kubeconfigs(&[parse(&Path::new("/a b/k"), &bytes).unwrap()], None).unwrap();
            assert_eq!(access.server, "https://k:6443");
            assert!(matches!(&access.ca, Some(Material::Inline(ca)) if ca == "the ca"));
            assert_eq!(access.grant(Grants::default()).read, ["/a b/mes clés/été"]);
        }
    }

    #[test]
    fn a_server_that_would_swallow_the_path_is_refused() {
        for server in ["https://k/?a=", "https://k#", "https://k /a", r"https://k/a\nb", r"https://k\\a", "file:///k"] {
            let error = access(&[("/k", &kubeconfig(&format!("server: \"{server}\""), ""))]).err().unwrap();
            assert!(error.starts_with("its server is not https://HOST"), "{server}: {error}");
        }
    }

    #[test]
    fn a_plain_http_server_gets_no_credentials() {
        assert!(access(&[("/k", &kubeconfig("server: 'http://k'", "token: t"))]).unwrap().token.is_none());
        assert!(access(&[("/k", &kubeconfig("server: 'https://k'", "token: t"))]).unwrap().token.is_some());
    }

    #[test]
    fn what_cannot_be_used_is_named() {
        for (user, expected) in [
            ("auth-provider: {name: oidc}", "user u: `auth-provider` is not supported"),
            ("username: a, password: b", "user u: `username` is not supported"),
            ("token: t, as: other", "user u: `as` is not supported"),
            ("client-certificate: a.crt", "user u: a client certificate and its key go together"),
            ("token: 12345", "user u: `token` is not text: put it in quotes"),
            ("client-key-data: '%'", "user u: client-key-data is not base64"),
        ] {
            let error = access(&[("/k", &kubeconfig("server: 'https://k'", user))]).err().unwrap();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
