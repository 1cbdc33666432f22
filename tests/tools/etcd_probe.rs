//! etcd's liveness probe, which needs curl, against a mock member. A real defragmentation is too short to observe.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use MemberState::{Defragmenting, Healthy, Hung};

const PROBE_SCRIPT_PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/ignition/etcd/probe.sh");
/// The initial delay, period and timeout in seconds, and the failure threshold.
const PROBE_TIMING: [&str; 4] = ["0", "0", "60", "3"];

#[derive(Clone, Copy, PartialEq)]
enum MemberState {
    Healthy,
    Hung,
    Defragmenting,
}

/// Runs the probe against a member that has the next of `states` at each health check. Returns the number of restarts.
fn count_restarts(states: &[MemberState]) -> usize {
    let stub_directory = tempfile::tempdir().unwrap();
    let systemctl_path = stub_directory.path().join("systemctl");
    fs::write(&systemctl_path, "#!/bin/sh\necho \"$@\" >>\"$0.log\"\n").unwrap();
    fs::set_permissions(&systemctl_path, fs::Permissions::from_mode(0o755)).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut probe = Command::new("bash")
        .arg(PROBE_SCRIPT_PATH)
        .arg(format!("http://{}/livez", listener.local_addr().unwrap()))
        .args(PROBE_TIMING)
        .env("PATH", format!("{}:/usr/bin:/bin", stub_directory.path().display()))
        .spawn()
        .unwrap();

    let mut remaining_states = states.iter();
    let mut state = Healthy;
    for stream in listener.incoming() {
        let mut stream = stream.unwrap();
        if read_request_line(&stream).contains("/metrics") {
            let gauge = u8::from(state == Defragmenting);
            write!(stream, "HTTP/1.0 200 OK\r\n\r\netcd_disk_defrag_inflight {gauge}\n").unwrap();
            continue;
        }
        let Some(next_state) = remaining_states.next() else {
            probe.kill().unwrap();
            break;
        };
        state = *next_state;
        let status = if state == Healthy { "200 OK" } else { "503 Unavailable" };
        write!(stream, "HTTP/1.0 {status}\r\n\r\n").unwrap();
    }
    probe.wait().unwrap();
    let systemctl_log = fs::read_to_string(systemctl_path.with_extension("log")).unwrap_or_default();
    systemctl_log.matches("kill --signal=KILL etcd.service").count()
}

/// Reads the header of an HTTP request from `stream`, and returns its first line.
fn read_request_line(stream: &TcpStream) -> String {
    let lines = BufReader::new(stream).lines().map(Result::unwrap);
    let mut header: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    header.swap_remove(0)
}

#[test]
fn restarts_member_after_consecutive_failures() {
    assert_eq!(count_restarts(&[Hung, Hung, Hung, Healthy]), 1);
    assert_eq!(count_restarts(&[Hung, Hung, Healthy, Hung, Hung]), 0);
}

#[test]
fn skips_restart_during_defragmentation() {
    assert_eq!(count_restarts(&[Defragmenting; 7]), 0);
}
