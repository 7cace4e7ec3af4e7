//! A real kube-apiserver and its etcd in an isolated lab, with no controllers.

use std::process::Command;

use super::{Lab, Run, tools, wait_until};

pub const URL: &str = "https://127.0.0.1:6443";
/// `user-N` has the token `token-of-user-N`, and may do anything.
pub const USERS: usize = 64;

const PREPARE: &str = r#"
certify() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout $1.key -out $1.crt "${@:2}"; }
leaf=(-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE)
certify ca -subj /CN=ca
certify server -subj /CN=server "${leaf[@]}" -addext subjectAltName=IP:127.0.0.1,DNS:api.test
certify client -subj /O=system:masters/CN=client "${leaf[@]}"
"$TOOLS/etcd" --data-dir /run/etcd --heartbeat-interval 10 --election-timeout 100 >etcd.log 2>&1 &
"#;

const SERVE: &str = r#"
GOGC=400 "$TOOLS/kube-apiserver" --etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 \
  --advertise-address=192.0.2.1 --tls-cert-file=server.crt --tls-private-key-file=server.key --client-ca-file=ca.crt \
  --service-account-issuer=https://api.test --service-account-key-file=server.crt \
  --service-account-signing-key-file=server.key --token-auth-file=tokens.csv --authorization-mode=RBAC \
  --allow-privileged --service-cluster-ip-range=100.64.0.0/13 \
  --audit-policy-file=audit.yaml --audit-log-path=audit.log >>server.log 2>&1 &
echo $! >server.pid
"#;

pub struct ApiServer {
    pub lab: Lab,
}

impl ApiServer {
    /// `admin.conf`, in the lab's directory, is a kubeconfig for it. Only the users' writes are audited.
    pub fn start() -> Self {
        let server = Self { lab: Lab::isolated() };
        let users: Vec<String> = (0..USERS).map(|number| format!("user-{number}")).collect();
        let tokens: String =
            users.iter().map(|user| format!("token-of-{user},{user},{user},system:masters\n")).collect();
        server.lab.write("tokens.csv", tokens + "token-of-admin,admin,admin,system:masters\n");
        let rule = format!("{{level: Metadata, verbs: [create, update, patch, delete], users: {users:?}}}");
        let policy =
            format!("apiVersion: audit.k8s.io/v1\nkind: Policy\nomitStages: [ResponseComplete]\nrules: [{rule}]");
        server.lab.write("audit.yaml", policy);
        server.lab.write("admin.conf", server.kubeconfig("token: token-of-admin"));
        server.script(PREPARE);
        server.serve();
        server
    }

    fn script(&self, script: &str) {
        self.lab.sh(&format!("TOOLS='{}/bin'\n{script}", tools().display()));
    }

    pub fn serve(&self) {
        self.script(SERVE);
        let alive = "kill -0 $(cat server.pid) || { tail server.log; exit 1; }";
        let probe = format!("{alive}; curl -sf --cacert ca.crt -o /dev/null {URL}/readyz && echo ready || sleep 0.1");
        wait_until("the API server is ready", || self.lab.sh(&probe) == "ready");
    }

    pub fn kill(&self) {
        self.lab.sh("kill -9 $(cat server.pid); while curl -sk -o /dev/null https://127.0.0.1:6443; do :; done");
    }

    /// A kubeconfig whose user has these fields.
    pub fn kubeconfig(&self, user: &str) -> String {
        self.lab.fill(&format!(
            "apiVersion: v1\nkind: Config\ncurrent-context: lab\n\
             contexts: [{{name: lab, context: {{cluster: lab, user: me}}}}]\n\
             clusters: [{{name: lab, cluster: {{server: '{URL}', certificate-authority: $DIR/ca.crt}}}}]\n\
             users: [{{name: me, user: {{{user}}}}}]\n"
        ))
    }

    pub fn kubectl_command(&self) -> Command {
        let mut command = self.lab.command(tools().join("bin/kubectl"));
        command.args(["--kubeconfig=admin.conf", "--cache-dir=kubectl-cache"]);
        command
    }

    /// Runs kubectl, which must succeed, and gives what it printed, trimmed. Spaces separate the arguments.
    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        Run::of(self.kubectl_command().args(arguments.split_whitespace())).ok().stdout.trim().into()
    }

    /// What the controller manager would do.
    pub fn create_default_service_account(&self) {
        let create = || Run::of(self.kubectl_command().args(["-n", "kube-system", "create", "sa", "default"]));
        wait_until("kube-system exists", || create().code == Some(0));
    }
}
