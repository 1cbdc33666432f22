//! The machines of a site, as hosts in namespaces.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::testbed::Testbed;
use super::wait::assert_success;

/// One machine of the site. Its NICs have the site's MACs, and are `enp1s0`, `enp2s0`... unless the site names them.
pub struct Host<'a> {
    testbed: &'a Testbed,
    pub name: String,
}

impl Testbed {
    /// Starts a LAN, builds the site from `site_text`, and powers on every host.
    pub fn boot_site(site_text: &str) -> Self {
        let testbed = Self::create_empty();
        testbed.build_site(site_text);
        testbed.power_on_all_hosts();
        testbed
    }

    pub fn get_host(&self, name: &str) -> Host<'_> {
        Host {
            testbed: self,
            name: name.into(),
        }
    }

    /// Returns every machine of the last build, in the site's order.
    pub fn list_hosts(&self) -> Vec<Host<'_>> {
        self.read_machines()
            .iter()
            .map(|machine| self.get_host(machine["name"].as_str().unwrap()))
            .collect()
    }

    pub fn power_on_all_hosts(&self) {
        self.run_for_all_hosts("on");
    }

    pub fn power_off_all_hosts(&self) {
        self.run_for_all_hosts("off");
    }

    fn run_for_all_hosts(&self, subcommand: &str) {
        let hosts = self.list_hosts();
        let mut arguments = vec![subcommand];
        arguments.extend(hosts.iter().map(|host| host.name.as_str()));
        assert_success(self.run_subcommand(&arguments));
    }
}

impl Host<'_> {
    /// Returns once systemd is running. A host without a disk is first installed with the config of the last build.
    pub fn power_on(&self) {
        self.run_subcommand("on");
    }

    /// Kills the host's processes. For a clean shutdown, run `systemctl poweroff` or `systemctl reboot` in the host.
    pub fn power_off(&self) {
        self.run_subcommand("off");
    }

    /// Powers the host off and on.
    pub fn cycle_power(&self) {
        self.run_subcommand("reboot");
    }

    /// Powers the host off, and deletes its disk.
    pub fn wipe_disk(&self) {
        self.run_subcommand("wipe");
    }

    /// Wipes the disk, and applies the Ignition config at `config_path`. The host stays powered off.
    pub fn install_config(&self, config_path: &Path) {
        let arguments = ["install", &self.name, config_path.to_str().unwrap()];
        assert_success(self.testbed.run_subcommand(&arguments));
    }

    /// Returns the path of the host's config from the last build.
    pub fn get_config_path(&self) -> PathBuf {
        self.testbed.get_path(&format!("out/{}.ign", self.name))
    }

    /// Maps `path` in the host to a path on the real machine, which is valid whether the host is on or off.
    pub fn get_disk_path(&self, path: &str) -> PathBuf {
        let disk_directory = self.testbed.get_lan_path(&format!("hosts/{}/disk", self.name));
        disk_directory.join(path.trim_start_matches('/'))
    }

    /// Simulates connecting or disconnecting the cable of `nic`.
    pub fn set_carrier(&self, nic: &str, has_carrier: bool) {
        let state = if has_carrier { "up" } else { "down" };
        self.testbed
            .run_on_lan(&format!("ip link set {}.{nic} {state}", self.name));
    }

    /// Runs `script` in the host, as root.
    #[track_caller]
    pub fn run_script(&self, script: &str) -> String {
        assert_success(self.try_run_script(script))
    }

    pub fn try_run_script(&self, script: &str) -> Result<String> {
        self.testbed.run_shell(&["run", &self.name], script)
    }

    fn run_subcommand(&self, subcommand: &str) {
        assert_success(self.testbed.run_subcommand(&[subcommand, &self.name]));
    }
}
