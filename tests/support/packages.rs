//! A signed apt repository in a lab's directory, and stand-ins for what would change the shared kernel.

use super::{Lab, Need, Reply, Request, Server};

pub const APT: Need = Need::Program("apt-get");
pub const GPG: Need = Need::Program("gpg");

impl Lab {
    /// Builds a package into `repository`. `fill` is a script that runs in the package's tree.
    pub fn build_deb(&self, name: &str, version: &str, fill: &str) {
        self.sh(&format!(
            "cd $(mktemp -d); chmod 755 .; mkdir -p DEBIAN usr/share/{name} $DIR/repository
             echo {version} >usr/share/{name}/version
             printf '%s\\n' 'Package: {name}' 'Version: {version}' 'Architecture: all' 'Maintainer: none' 'Description: x' >DEBIAN/control
             {fill}
             dpkg-deb -Znone --build . $DIR/repository/{name}_{version}.deb"
        ));
    }

    /// Makes a key, whose public half is `repository/Release.key`.
    pub fn make_signing_key(&self, algorithm: &str) {
        self.sh(&format!(
            "export GNUPGHOME=$DIR/gnupg; mkdir -p repository; mkdir -m 700 gnupg
             gpg --batch --passphrase '' --quick-generate-key repository@example.com {algorithm} sign never
             gpg --export --armor >repository/Release.key"
        ));
    }

    /// Indexes and signs the packages as a flat repository.
    pub fn publish_debs(&self) {
        self.make_signing_key("ed25519");
        self.sh(r#"cd repository
            for deb in *.deb; do
              dpkg-deb --field $deb
              printf 'Filename: %s\nSize: %s\nSHA256: %s\n\n' $deb $(stat -c %s $deb) $(sha256sum $deb | cut -c-64)
            done >Packages
            printf 'Date: %s\nSHA256:\n %s %s Packages\n' "$(date -Ru)" $(sha256sum Packages | cut -c-64) $(stat -c %s Packages) |
              GNUPGHOME=$DIR/gnupg gpg --batch --clearsign >InRelease"#);
    }

    /// Leaves apt with no source and no proxy.
    pub fn forget_apt_sources(&self) {
        self.sh("rm -rf /etc/apt/{sources.list,sources.list.d/*,apt.conf,apt.conf.d/*} /var/lib/apt/lists/*
                 echo 'Acquire::Retries 0;' >/etc/apt/apt.conf");
    }

    /// `fault` may answer in the repository's place.
    pub fn serve_repository(&self, fault: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static) -> Server {
        let directory = self.path("repository");
        Server::start(self, move |request| {
            let file = std::fs::read(directory.join(request.path.trim_start_matches('/')));
            fault(request).unwrap_or_else(|| file.map_or_else(|_| Reply::new(404, ""), |bytes| Reply::new(200, bytes)))
        })
    }

    /// Swap is on, and no module is loaded. `modprobe` and `swapoff` note their arguments in `kernel.log`.
    pub fn stand_in_for_the_kernel(&self) {
        self.write("swaps", "Filename Type Size Used Priority\n/swapfile file 1024 0 -2\n");
        let log = "#!/bin/sh\necho \"${0##*/} $*\" >>$DIR/kernel.log\n";
        let modprobe =
            "[ $1 != nonesuch ] || { echo 'Module nonesuch not found' >&2; exit 1; }\nmkdir /sys/module/$1\n";
        self.write("/usr/local/sbin/modprobe", self.fill(&format!("{log}{modprobe}")));
        self.write("/usr/local/sbin/swapoff", self.fill(&format!("{log}echo Filename >$DIR/swaps\n")));
        self.sh("chmod +x /usr/local/sbin/{modprobe,swapoff}; mount --bind swaps /proc/swaps
                 [ -d /sys/module ] || mount -t tmpfs none /sys
                 mkdir -p /sys/module; mount -t tmpfs none /sys/module");
    }
}
