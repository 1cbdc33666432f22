//! The requests that firmware and installers send to the boot server.

use firesteel::ignition::Config;

use super::boot_fixture::{BootFixture, SERVER_ADDRESS};
use crate::support::boot_site::{INSTALL_DISK, is_live_boot_response, parse_config_response};

/// An address that belongs to no machine of the site.
pub const UNKNOWN_ADDRESS: &str = "192.0.2.99";

/// Assigns 192.0.2.0/24 to the loopback interface, so that a client can use any source address in that subnet.
pub fn create_fixture(site: &str) -> BootFixture {
    BootFixture::create_with_network(site, "ip address add 192.0.2.2/24 dev lo")
}

/// A `host` parameter selects the machine whose address and MAC both end in the digits of `host`. Every request
/// returns the status code and the body.
impl BootFixture {
    pub fn run_curl(&self, source_address: &str, arguments: &[&str]) -> (u16, String) {
        let mut command = self.create_command("curl");
        command.args(["-sS", "--globoff", "--max-time", "60", "--write-out", "%{http_code}"]);
        command.args(["--interface", source_address]).args(arguments);
        let output = command.output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{arguments:?}: {stderr}");
        let stdout = String::from_utf8_lossy(&output.stdout);
        let (body, status) = stdout.split_at(stdout.len() - 3);
        (status.parse().unwrap(), body.into())
    }

    /// Sends a plain HTTP request from [`UNKNOWN_ADDRESS`].
    pub fn send_http_request(&self, path: &str) -> (u16, String) {
        let url = format!("http://{SERVER_ADDRESS}{path}");
        self.run_curl(UNKNOWN_ADDRESS, &["--path-as-is", &url])
    }

    /// Does not verify the server's certificate, which the tests in `installer.rs` cover.
    pub fn send_tls_request(&self, source_address: &str, method: &str, path: &str) -> (u16, String) {
        let url = format!("https://{SERVER_ADDRESS}{path}");
        self.run_curl(source_address, &["--insecure", "--request", method, &url])
    }

    /// Requests the config of `host`, for an install disk that has `signatures`.
    pub fn request_config(&self, host: u8, signatures: &str) -> (u16, String) {
        let path = format!("/config?mac=52:54:00:00:00:{host}&disk={INSTALL_DISK}&holds={signatures}");
        self.send_tls_request(&format!("192.0.2.{host}"), "GET", &path)
    }

    pub fn request_cp1_config(&self, signatures: &str) -> (u16, String) {
        self.request_config(11, signatures)
    }

    pub fn request_diskless_config(&self) -> (u16, String) {
        self.send_tls_request("192.0.2.22", "GET", "/config?mac=52:54:00:00:00:22")
    }

    pub fn send_report(&self, host: u8, result: &str) -> (u16, String) {
        let path = format!("/report?mac=52:54:00:00:00:{host}&result={result}");
        self.send_tls_request(&format!("192.0.2.{host}"), "POST", &path)
    }

    /// Sends a report, and asserts that the server accepts it.
    pub fn report_result(&self, host: u8, result: &str) {
        assert_eq!(self.send_report(host, result).0, 200);
    }

    /// Arms the machine `name`, and sends the requests of a successful install on a blank disk.
    pub fn complete_install(&self, name: &str, host: u8) {
        self.run_command(&format!("firesteel install {name}"));
        assert_eq!(self.request_config(host, "").0, 200);
        self.report_result(host, "installed");
    }

    pub fn is_live_boot_served(&self, query: &str) -> bool {
        is_live_boot_response(self.send_http_request(&format!("/ipxe?{query}")))
    }

    pub fn fetch_installer_config(&self, query: &str) -> Config {
        parse_config_response(self.send_http_request(&format!("/ignition?{query}")))
    }

    pub fn render_config(&self, machine: &str) -> Config {
        serde_json::from_str(&self.run_command(&format!("firesteel render {machine}"))).unwrap()
    }

    /// Returns the `detail` of `machine` in `/status.json`.
    pub fn get_status_detail(&self, machine: &str) -> String {
        self.get_machine_status(machine)["detail"].as_str().unwrap().into()
    }

    /// Asserts that `script` exits with `expected_code`, and returns its standard error.
    #[track_caller]
    pub fn expect_failure(&self, script: &str, expected_code: i32) -> String {
        let output = self.try_run_command(script);
        let stderr = String::from_utf8_lossy_owned(output.stderr);
        assert_eq!(output.status.code(), Some(expected_code), "`{script}`: {stderr}");
        stderr
    }
}
