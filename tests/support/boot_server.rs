//! `firesteel serve` on a free loopback port, and a minimal HTTP client for it.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Instant;

use serde_json::Value as Json;

use super::Site;
use super::boot_site::is_live_boot_response;
use super::polling::{POLL_INTERVAL, TIMEOUT, poll_until};

const LOG_NAME: &str = "serve.log";

/// Kills the server on drop.
pub struct BootServer {
    process: Child,
    log_path: PathBuf,
    pub address: String,
}

impl BootServer {
    pub fn start_server(site: &Site, options: &str) -> Self {
        Self::start_with_setup(site, "", options)
    }

    /// Runs the shell commands `setup_script` in the server's process first. Returns once the server is listening.
    pub fn start_with_setup(site: &Site, setup_script: &str, options: &str) -> Self {
        site.write_file(LOG_NAME, "");
        let script = format!("{setup_script}\nexec \"$0\" serve --listen 127.0.0.1:0 {options} >{LOG_NAME} 2>&1");
        let mut command = Command::new("sh");
        command
            .args(["-ec", &script, env!("CARGO_BIN_EXE_firesteel")])
            .env("FIRESTEEL_CACHE", site.get_path("cache"))
            .current_dir(site.get_path(""));
        let mut server = Self {
            process: command.spawn().unwrap(),
            log_path: site.get_path(LOG_NAME),
            address: String::new(),
        };
        let deadline = Instant::now() + TIMEOUT;
        loop {
            let has_exited = server.process.try_wait().unwrap().is_some();
            let log = server.read_log();
            if let Some(address) = parse_listen_address(&log) {
                server.address = address.into();
                return server;
            }
            assert!(
                !has_exited && Instant::now() < deadline,
                "the server did not start:\n{log}"
            );
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    pub fn read_log(&self) -> String {
        String::from_utf8_lossy_owned(fs::read(&self.log_path).unwrap())
    }

    /// Polls `is_done` until it returns true. `description` names the condition in the timeout message.
    #[track_caller]
    pub fn wait_until(&self, description: &str, is_done: impl FnMut() -> bool) {
        poll_until(description, is_done, || self.read_log());
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        self.wait_until(text, || self.read_log().contains(text));
    }

    /// Returns the status code and the body.
    pub fn send_get_request(&self, path: &str) -> (u16, String) {
        parse_response(&send_request(&self.address, &format!("GET {path} HTTP/1.0")))
    }

    pub fn get_status(&self) -> Json {
        let (_, body) = self.send_get_request("/status.json");
        serde_json::from_str(&body).unwrap()
    }

    pub fn is_live_boot_served(&self, query: &str) -> bool {
        is_live_boot_response(self.send_get_request(&format!("/ipxe?{query}")))
    }
}

impl Drop for BootServer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Returns the address in the line `serving CLUSTER at http://ADDRESS/` of `log`.
pub fn parse_listen_address(log: &str) -> Option<&str> {
    let (_, rest) = log.split_once(" at http://")?;
    let (address, _) = rest.split_once("/\n")?;
    Some(address)
}

/// Sends `head`, an HTTP/1.0 request line and any headers, to `address`. Returns the whole response.
pub fn send_request(address: &str, head: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream.write_all(format!("{head}\r\n\r\n").as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

/// Returns the status code and the body of `response`.
pub fn parse_response(response: &str) -> (u16, String) {
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    let status = head.split(' ').nth(1).unwrap();
    (status.parse().unwrap(), body.into())
}
