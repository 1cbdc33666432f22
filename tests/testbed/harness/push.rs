//! `firesteel push` from the LAN, over real SSH.

use std::time::Instant;

use super::testbed::Testbed;

const PUSH_COMMAND: &str = "firesteel push --yes --ssh 'ssh -F none -i id -o BatchMode=yes \
    -o UserKnownHostsFile=known_hosts -o StrictHostKeyChecking=accept-new'";

impl Testbed {
    /// Writes the key pair `NAME` and `NAME.pub` in the site directory. [`Self::push_site`] uses the key `id`.
    pub fn generate_ssh_key(&self, name: &str) {
        self.run_on_lan(&format!("ssh-keygen -q -t ed25519 -N '' -f {name}"));
    }

    /// Replaces the site with `site_text` and pushes it. Both variants of the result have stdout and stderr.
    pub fn push_site(&self, site_text: &str, arguments: &str) -> Result<String, String> {
        self.write_site(site_text);
        let start_time = Instant::now();
        let result = self
            .try_run_on_lan(&format!("{PUSH_COMMAND} {arguments} 2>&1"))
            .map_err(|error| error.to_string());
        let (Ok(output) | Err(output)) = &result;
        eprintln!("{:4} s for push {arguments}:\n{output}", start_time.elapsed().as_secs());
        result
    }
}
