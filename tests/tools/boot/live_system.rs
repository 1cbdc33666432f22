//! Runs the installer unit of a config, with stubs for the live system's programs.
//!
//! The file `disk` is the install disk, and `disk-contents/` is the contents of each of its file systems. The stub of
//! `lsblk` prints `disk-devices` for the install disk, and `all-devices` for all disks.

use firesteel::ignition::Config;

use super::boot_fixture::BootFixture;
use crate::support::boot_site::INSTALL_DISK;
use crate::support::read_config_text;

pub const INSTALLER_DIRECTORY: &str = "/etc/firesteel-installer";

impl BootFixture {
    /// Makes `address` the default source address of requests to the server.
    pub fn simulate_machine(&self, address: &str) {
        let script = format!("ip route replace table local local 192.0.2.2 dev lo src {address}");
        self.run_command(&script);
    }

    /// Runs the installer in `config`, and returns its calls of `systemctl` and of the OS installer, one per line.
    /// The stub of the OS installer runs `os_installer_script`. The output is saved in `installer.log`.
    pub fn run_installer(&self, config: &Config, os_installer_script: &str) -> String {
        self.run_command("rm -rf live; mkdir live; : >calls; [ -L disk ] || truncate -s 16M disk");
        self.run_command("touch disk-devices all-devices; mkdir -p disk-contents");
        for file in &config.storage.files {
            if let Some(name) = file.path.strip_prefix(INSTALLER_DIRECTORY) {
                self.write_file(&format!("live{name}"), file.contents.decode_contents().unwrap());
            }
        }
        self.write_stubs(os_installer_script);

        let unit = read_config_text(config, "firesteel-install.service");
        let command = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
        let assignments: Vec<_> = unit
            .lines()
            .filter_map(|line| line.strip_prefix("Environment="))
            .collect();
        let live_directory = self.get_path("live").display().to_string();
        let environment = assignments.join(" ").replace(INSTALLER_DIRECTORY, &live_directory);
        // systemd does not set HOME for a unit without `User=`.
        self.try_run_command(&format!(
            "cd live; PATH=~/bin:$PATH env -u HOME {environment} timeout 120 {command} &>../installer.log"
        ));
        self.read_file("calls")
    }

    /// Fetches the installer config for `query`, and runs it with an OS installer that succeeds.
    pub fn fetch_and_run_installer(&self, query: &str) -> String {
        self.run_installer(&self.fetch_installer_config(query), "")
    }

    fn write_stubs(&self, os_installer_script: &str) {
        let root = self.get_path("").display().to_string();
        let write_stub = |name: &str, script: &str| {
            self.write_file(&format!("bin/{name}"), format!("#!/bin/bash\n{script}\n"));
        };
        let record_call = format!(r#"echo "${{0##*/}} $*" >>{root}/calls"#);
        write_stub("systemctl", &record_call);
        for name in ["flatcar-install", "coreos-installer"] {
            write_stub(name, &format!("{record_call}\n{os_installer_script}"));
        }
        for name in ["udevadm", "sync", "vgchange", "mdadm"] {
            write_stub(name, "");
        }
        write_stub(
            "lsblk",
            &format!("cd {root}\n[[ $* == *{INSTALL_DISK} ]] && cat disk-devices || cat all-devices"),
        );
        write_stub("mount", &format!(r#"cp -r {root}/disk-contents/. "${{@: -1}}""#));
        write_stub("umount", r#"find "$1" -mindepth 1 -delete"#);
        // Runs the real wipefs on the file `disk`.
        write_stub(
            "wipefs",
            &format!(r#"PATH=${{PATH#*:}} exec wipefs "${{@/#'{INSTALL_DISK}'/{root}/disk}}""#),
        );
        self.run_command("chmod +x bin/*");
    }
}
