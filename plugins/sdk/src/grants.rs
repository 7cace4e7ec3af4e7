//! Builds what a plugin's `grants` function returns.

pub use crate::bindings::bootwright::step::types::{FormatGrant, GrantSet as Grants, MountGrant};
use crate::http::bare_url;
use crate::step;

#[expect(clippy::derivable_impls, reason = "the type is generated")]
impl Default for Grants {
    fn default() -> Self {
        Self {
            read: Vec::new(),
            write: Vec::new(),
            run: Vec::new(),
            service: Vec::new(),
            http: Vec::new(),
            mount: Vec::new(),
            format: Vec::new(),
            network: false,
            unconfined: false,
        }
    }
}

impl Grants {
    /// For a plugin that runs the user's own program, whose needs it cannot know: the step's
    /// `allow` block, or `unconfined` without one.
    pub fn as_allowed() -> Self {
        step::current().allow.unwrap_or_else(|| Self::default().unconfined())
    }

    pub fn read(mut self, path: impl AsRef<str>) -> Self {
        self.read.push(path.as_ref().into());
        self
    }

    pub fn write(mut self, path: impl AsRef<str>) -> Self {
        self.write.push(path.as_ref().into());
        self
    }

    /// As [`Grants::read`], for a path that the plugin can work without: omitted if the step's `allow` block lacks it.
    pub fn read_if_allowed(self, path: impl AsRef<str>) -> Self {
        let is_allowed =
            |allow: Self| contains_path(&allow.read, path.as_ref()) || contains_path(&allow.write, path.as_ref());
        if step::current().allow.is_none_or(is_allowed) { self.read(path) } else { self }
    }

    /// As [`Grants::write`], for a path that the plugin can work without: omitted if the step's `allow` block lacks it.
    pub fn write_if_allowed(self, path: impl AsRef<str>) -> Self {
        let is_allowed = |allow: Self| contains_path(&allow.write, path.as_ref());
        if step::current().allow.is_none_or(is_allowed) { self.write(path) } else { self }
    }

    /// Archives that are extracted at or below `path` may keep their owners, setuid bits and capabilities.
    /// The host records the request at this call, so it holds even if the returned value is dropped.
    pub fn privileged_write(self, path: impl AsRef<str>) -> Self {
        crate::bindings::bootwright::step::step::request_grant("privileged-write", path.as_ref());
        self
    }

    /// A program and its arguments; `*` is any one argument, and a last `**` the rest.
    pub fn run(mut self, pattern: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.run.push(pattern.into_iter().map(|word| word.as_ref().into()).collect());
        self
    }

    /// As [`Grants::run`], for a command that changes nothing, and so runs in a dry run too.
    pub fn run_safe(self, pattern: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.run(["+safe".to_owned()].into_iter().chain(pattern.into_iter().map(|word| word.as_ref().into())))
    }

    /// As [`Grants::http`], for requests that change nothing, and so are sent in a dry run too.
    /// With `only_with`, such as `dryRun=All`, only those that have it in their query.
    pub fn http_safe(mut self, methods: &str, url: &str, only_with: Option<&str>) -> Self {
        let condition = only_with.map(|pair| format!("?{pair}")).unwrap_or_default();
        self.http.push(format!("{methods} {} +safe{condition}", bare_url(url)));
        self
    }

    pub fn service(mut self, name: &str) -> Self {
        self.service.push(name.into());
        self
    }

    /// `methods` is `GET`, `GET,POST` or `*`. Covers the URL and all below it.
    pub fn http(mut self, methods: &str, url: &str) -> Self {
        self.http.push(format!("{methods} {}", bare_url(url)));
        self
    }

    /// GET of this URL, and of wherever it redirects to.
    pub fn http_with_redirects(mut self, url: &str) -> Self {
        self.http.push(format!("GET {} +redirects", bare_url(url)));
        self
    }

    /// `address` is `HOST:PORT`.
    pub fn tcp(mut self, address: &str) -> Self {
        self.http.push(format!("tcp://{address}"));
        self
    }

    pub fn network(mut self) -> Self {
        self.network = true;
        self
    }

    pub fn unconfined(mut self) -> Self {
        self.unconfined = true;
        self
    }
}

/// Whether `path` is one of `trees`, or is below one.
fn contains_path(trees: &[String], path: &str) -> bool {
    trees.iter().any(|tree| std::path::Path::new(path).starts_with(tree))
}
