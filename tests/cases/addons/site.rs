//! A case's own corner of an API server: a directory, a namespace, a user and a step, all of one name.

use std::cell::RefCell;
use std::fs;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use serde_json::Value as Json;

use crate::support::api_server::{ApiServer, URL};
use crate::support::{BOOTWRIGHT, Lab, Reply, Request, Run, Server, wait_until};

pub const RECONCILE: &str = "labels: {addonmanager.kubernetes.io/mode: Reconcile}";
pub const ENSURE_EXISTS: &str = "labels: {addonmanager.kubernetes.io/mode: EnsureExists}";

/// Its processes end with ours. A static is never dropped, so its directory needs a hook.
static SHARED: LazyLock<Arc<ApiServer>> = LazyLock::new(|| {
    extern "C" fn remove_directory() {
        let _ = fs::remove_dir_all(SHARED.lab.dir());
    }
    let server = ApiServer::start();
    server.create_default_service_account();
    // SAFETY: the hook is a plain function that does not unwind.
    unsafe { libc::atexit(remove_directory) };
    server.into()
});

/// One document. `metadata` and `rest` are the insides of flow maps.
pub fn object(api_version: &str, kind: &str, metadata: &str, rest: &str) -> String {
    format!("---\n{{apiVersion: {api_version}, kind: {kind}, metadata: {{{metadata}}}, {rest}}}\n")
}

pub fn reconciled(api_version: &str, kind: &str, name: &str, rest: &str) -> String {
    object(api_version, kind, &format!("name: {name}, {RECONCILE}"), rest)
}

pub fn config_map(name: &str, data: &str) -> String {
    reconciled("v1", "ConfigMap", name, &format!("data: {{{data}}}"))
}

pub fn deployment(name: &str, app: &str, more: &str) -> String {
    let template = format!("{{metadata: {{labels: {{app: {app}}}}}, spec: {{containers: [{{name: c, image: i}}]}}}}");
    let spec = format!("spec: {{selector: {{matchLabels: {{app: {app}}}}}, template: {template}, {more}}}");
    reconciled("apps/v1", "Deployment", name, &spec)
}

/// Defines `Widget` in the group `$NAME.test`.
pub fn widget_definition() -> String {
    let schema = "{openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}";
    let spec = format!(
        "spec: {{group: $NAME.test, scope: Namespaced, names: {{kind: Widget, plural: widgets}}, \
         versions: [{{name: v1, served: true, storage: true, schema: {schema}}}]}}"
    );
    reconciled("apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets.$NAME.test", &spec)
}

/// A site that has applied `a.yaml` and `b.yaml`, each a ConfigMap of its name.
pub fn with_two_maps(name: &str) -> Site {
    let site = Site::new(name);
    site.write("addons/a.yaml", config_map("a", ""));
    site.write("addons/b.yaml", config_map("b", ""));
    site.pass("", &[("created", 2)]);
    site
}

pub struct Site {
    pub server: Arc<ApiServer>,
    pub name: String,
    user: String,
}

impl Site {
    pub fn new(name: &str) -> Self {
        Self::on(SHARED.clone(), name)
    }

    pub fn on(server: Arc<ApiServer>, name: &str) -> Self {
        static USERS_TAKEN: AtomicUsize = AtomicUsize::new(0);
        let site =
            Self { server, name: name.into(), user: format!("user-{}", USERS_TAKEN.fetch_add(1, Ordering::Relaxed)) };
        site.write("kubeconfig", site.server.kubeconfig(&format!("token: token-of-{}", site.user)));
        site.sh("mkdir addons");
        site.server.kubectl(&format!("create namespace {name}"));
        site
    }

    pub fn lab(&self) -> &Lab {
        &self.server.lab
    }

    /// Puts the site's name in place of `$NAME`.
    pub fn fill(&self, text: &str) -> String {
        self.lab().fill(text).replace("$NAME", &self.name)
    }

    pub fn write(&self, path: &str, text: impl AsRef<str>) {
        self.lab().write(&format!("{}/{path}", self.name), self.fill(text.as_ref()));
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.lab().sh(&self.fill(&format!("cd $NAME\n{script}")))
    }

    /// In the site's namespace, unless the arguments name another.
    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        self.server.kubectl(&self.fill(&format!("--namespace=$NAME {arguments}")))
    }

    /// An API path. One that does not start with a slash is below the site's namespace in the core group.
    pub fn get(&self, path: &str) -> Json {
        let prefix = if path.starts_with('/') { "" } else { "/api/v1/namespaces/$NAME/" };
        let curl = format!("curl -sS --cacert ../ca.crt --oauth2-bearer token-of-admin '{URL}{prefix}{path}'");
        serde_json::from_str(&self.sh(&curl)).unwrap()
    }

    /// An object that is being deleted does not count: no controller is there to finish that.
    pub fn has(&self, path: &str) -> bool {
        let metadata = &self.get(path)["metadata"];
        metadata["uid"].is_string() && metadata["deletionTimestamp"].is_null()
    }

    pub fn config_maps(&self) -> Vec<String> {
        let name = |item: &Json| item["metadata"]["name"].as_str().unwrap().into();
        self.get("configmaps")["items"].as_array().unwrap().iter().map(name).collect()
    }

    /// For a new service account `a` that may do anything.
    pub fn service_account_token(&self) -> String {
        self.kubectl("create serviceaccount a");
        self.kubectl("create clusterrolebinding $NAME --clusterrole=cluster-admin --serviceaccount=$NAME:a");
        self.kubectl("create token a")
    }

    /// Sends the step's requests by way of `before`, which is how a case acts in the middle of a pass.
    /// A request goes on to the API server if it returns true.
    pub fn relay(&self, before: impl Fn(&Request) -> bool + Send + Sync + 'static) {
        let (server, token) = (self.server.clone(), format!("token-of-{}", self.user));
        let relay = Server::start(self.lab(), move |request| {
            if !before(request) {
                return Reply::new(503, "");
            }
            let mut curl = server.lab.command("curl");
            curl.args([
                "-sS",
                "--cacert",
                "ca.crt",
                "--oauth2-bearer",
                &token,
                "-w",
                "%{http_code}",
                "-X",
                &request.method,
            ]);
            let body = tempfile::NamedTempFile::new_in(server.lab.dir()).unwrap();
            if let Some(content_type) = request.header("content-type") {
                fs::write(&body, &request.body).unwrap();
                curl.args(["-H", &format!("content-type: {content_type}"), "--data-binary"]);
                curl.arg(format!("@{}", body.path().display()));
            }
            let output = Run::of(curl.arg(format!("{URL}{}", request.path))).ok().stdout;
            let (body, status) = output.split_at(output.len() - 3);
            Reply::new(status.parse().unwrap(), body)
        });
        self.write("kubeconfig", self.server.kubeconfig("").replace(URL, &relay.url("")));
    }

    /// The writes that the step has sent, as `VERB PATH`, from the server's audit log.
    pub fn writes(&self) -> Vec<String> {
        let log = self.lab().read("audit.log");
        let events = log.lines().filter(|line| line.contains(&format!("\"{}\"", self.user)));
        let describe =
            |event: Json| format!("{} {}", event["verb"].as_str().unwrap(), event["requestURI"].as_str().unwrap());
        events.filter_map(|line| serde_json::from_str(line).ok()).map(describe).collect()
    }

    /// `with` is more of the step's config, and `more` more of the step, each as the inside of a flow map.
    pub fn write_plan(&self, with: &str, more: &str) {
        let defaults = [("path", "addons"), ("kubeconfig", "kubeconfig"), ("namespace", "$NAME")];
        let absent = defaults.iter().filter(|(key, _)| !with.contains(&format!("{key}:")));
        let defaults: String = absent.map(|(key, value)| format!("{key}: {value}, ")).collect();
        self.write(
            "plan.yaml",
            format!("version: 1\nsteps:\n  $NAME: {{uses: addons, with: {{{defaults}{with}}}, {more}}}"),
        );
    }

    /// `bootwright run`, in the site's directory, with its process id in `pid`.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.lab().command("bash");
        command.args(["-c", "cd $0; echo $$ >pid; exec \"$@\"", &self.name, BOOTWRIGHT, "run", "--state-dir=state"]);
        command.args(arguments);
        command
    }

    pub fn run(&self, with: &str) -> Run {
        self.write_plan(with, "timeout: 1m");
        Run::of(&mut self.command(&["--json", "plan.yaml"]))
    }

    /// A run that must succeed with these outputs, of which the rest are 0. `unchanged` is not looked at.
    #[track_caller]
    pub fn pass(&self, with: &str, expected: &[(&str, u64)]) -> Run {
        let run = self.run(with).ok();
        for name in ["created", "configured", "pruned", "ignored", "kept"] {
            let count = expected.iter().find(|(key, _)| *key == name).map_or(0, |(_, count)| *count);
            assert_eq!(run.output(&self.name, name), count, "{name}:\n{}", run.stderr);
        }
        run
    }

    /// A run that must succeed and send no write.
    #[track_caller]
    pub fn quiet_pass(&self, with: &str) -> Run {
        let before = self.writes().len();
        let run = self.run(with).unchanged();
        assert_eq!(self.writes()[before..], [""; 0]);
        run
    }

    #[track_caller]
    pub fn failing_pass(&self, with: &str, reason: &str) -> Run {
        self.run(with).fails(&self.name, &self.fill(reason))
    }

    pub fn start(&self, command: &mut Command) -> Background<'_> {
        let log = fs::File::create(self.lab().path(&format!("{}/log", self.name))).unwrap();
        Background {
            site: self,
            child: command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn().unwrap().into(),
        }
    }
}

/// A [`Site::command`] that is still running.
pub struct Background<'a> {
    site: &'a Site,
    child: RefCell<Child>,
}

impl Background<'_> {
    pub fn log(&self) -> String {
        self.site.lab().read(&format!("{}/log", self.site.name))
    }

    #[track_caller]
    pub fn says(&self, text: &str) {
        let text = self.site.fill(text);
        wait_until(&format!("the log says {text}"), || {
            let (has_ended, is_said) = (self.has_ended(), self.log().contains(&text));
            assert!(is_said || !has_ended, "it ended without saying {text}");
            is_said
        });
    }

    fn has_ended(&self) -> bool {
        self.child.borrow_mut().try_wait().unwrap().is_some()
    }

    pub fn succeeds(&mut self) {
        assert!(self.child.get_mut().wait().unwrap().success(), "{}", self.log());
    }
}

impl Drop for Background<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.log());
        }
        if !self.has_ended() {
            self.site.sh("kill $(cat pid) || true");
            self.child.get_mut().wait().unwrap();
        }
    }
}
