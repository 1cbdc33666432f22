//! An in-process download mirror on loopback, with error injection.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use assert_cmd::Command;

use super::Site;

pub const SINGLE_MACHINE_SITE: &str = "
cluster: {name: lab, kubernetes: 1.35.8}
machines: [{name: cp1, roles: [controller, etcd], mac: '52:54:00:00:00:11', address: 192.0.2.11/24}]
";
pub const FLATCAR_PATH: &str = "stable.release.flatcar-linux.net/amd64-usr";
pub const DISK_FILE_NAME: &str = "flatcar_production_qemu_image.img";
/// If a site has this file, [`MirrorServer::build_command`] passes it as the signing key.
pub const SIGNING_KEY_FILE: &str = "publisher.asc";

/// A mirror that also acts as an HTTP proxy for its own address.
pub struct MirrorServer {
    pub url: String,
    state: Arc<Mutex<MirrorState>>,
}

#[derive(Default)]
pub struct MirrorState {
    /// File contents by absolute URL path.
    pub files: HashMap<String, Vec<u8>>,
    /// The file offset at which the server closes the connection.
    pub truncation_offset: Option<usize>,
    pub ignores_ranges: bool,
    /// For each path, the status codes of the next responses, in reverse order.
    pub error_statuses: HashMap<String, Vec<u16>>,
    /// The target and the start offset of each request.
    pub requests: Vec<(String, usize)>,
}

impl MirrorServer {
    pub fn start_server() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            state: Arc::default(),
        };
        let state = server.state.clone();
        thread::spawn(move || {
            for stream in listener.incoming() {
                handle_request(stream.unwrap(), &state);
            }
        });
        server
    }

    pub fn lock_state(&self) -> MutexGuard<'_, MirrorState> {
        self.state.lock().unwrap()
    }

    pub fn put_file(&self, path: &str, contents: impl Into<Vec<u8>>) {
        self.lock_state().files.insert(format!("/{path}"), contents.into());
    }

    /// Returns the start offset of each request for [`DISK_FILE_NAME`], and clears the recorded requests.
    pub fn take_disk_offsets(&self) -> Vec<usize> {
        let requests = std::mem::take(&mut self.lock_state().requests);
        let disk_requests = requests.into_iter().filter(|(path, _)| path.ends_with(DISK_FILE_NAME));
        disk_requests.map(|(_, offset)| offset).collect()
    }

    /// Returns `firesteel ARGUMENTS --mirror URL`, without inherited variables such as a proxy or a cache directory.
    pub fn build_command(&self, site: &Site, arguments: &str) -> Command {
        let mut command = site.build_command(&format!("{arguments} --mirror {}", self.url));
        command
            .env_clear()
            .env("HOME", site.get_path(""))
            .env("PATH", std::env::var_os("PATH").unwrap());
        if site.get_path(SIGNING_KEY_FILE).exists() {
            command.env("FIRESTEEL_SIGNING_KEY", SIGNING_KEY_FILE);
        }
        command
    }

    /// Returns the trimmed standard output of a command that must succeed.
    #[track_caller]
    pub fn expect_success(&self, site: &Site, arguments: &str) -> String {
        let result = self.build_command(site, arguments).assert().code(0);
        String::from_utf8_lossy(&result.get_output().stdout).trim().into()
    }

    /// Returns the standard error of a command that must exit with status 1.
    #[track_caller]
    pub fn expect_failure(&self, site: &Site, arguments: &str) -> String {
        let result = self.build_command(site, arguments).assert().code(1);
        String::from_utf8_lossy(&result.get_output().stderr).into()
    }
}

fn handle_request(mut stream: TcpStream, state: &Mutex<MirrorState>) {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let target = head[0].split(' ').nth(1).unwrap();
    let own_url = format!("http://{}", stream.local_addr().unwrap());
    let path = target.trim_prefix(&own_url);
    let requested_offset = head.iter().find_map(|line| parse_range_header(line)).unwrap_or(0);

    let mut state = state.lock().unwrap();
    state.requests.push((target.into(), requested_offset));
    let offset = if state.ignores_ranges { 0 } else { requested_offset };
    let error_status = state.error_statuses.get_mut(path).and_then(Vec::pop);
    let (status, body): (u16, &[u8]) = match state.files.get(path) {
        _ if let Some(status) = error_status => (status, &[]),
        None => (404, &[]),
        Some(file) if offset >= file.len() => (416, &[]),
        Some(file) if offset > 0 => (206, &file[offset..]),
        Some(file) => (200, file),
    };
    let length = body.len();
    write!(
        stream,
        "HTTP/1.1 {status} -\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
    )
    .unwrap();
    let sent_length = state.truncation_offset.map_or(length, |end| length.min(end - offset));
    let _ = stream.write_all(&body[..sent_length]);
}

/// Returns the offset in a header of the form `Range: bytes=OFFSET-`.
fn parse_range_header(line: &str) -> Option<usize> {
    line.to_lowercase().strip_circumfix("range: bytes=", '-')?.parse().ok()
}
