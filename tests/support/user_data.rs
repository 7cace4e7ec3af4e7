//! User-data, and the seed by which a lab gets it.

use super::Lab;

impl Lab {
    /// Gives the image, or the machine booted from it, NoCloud's seed.
    pub fn seed(&self, instance: &str, user_data: impl AsRef<[u8]>) {
        let seed = format!("{}/var/lib/cloud/seed/nocloud", if self.exists("/image") { "/image" } else { "" });
        self.write(&format!("{seed}/meta-data"), format!("instance-id: {instance}\n"));
        self.write(&format!("{seed}/user-data"), user_data);
    }

    /// What `bootwright user-data` prints for `plan.yaml`.
    pub fn user_data(&self, options: &[&str]) -> Vec<u8> {
        let output = self.command(super::BOOTWRIGHT).args(["user-data", "plan.yaml"]).args(options).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }
}
