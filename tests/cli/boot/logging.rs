//! The server's log.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::support::boot_server::{BootServer, parse_listen_address, parse_response, send_request};
use crate::support::boot_site::{BOOT_SITE, CP1_QUERY};
use crate::support::{Site, assert_contains, assert_not_contains};

/// Whether `line` starts with `HH:MM:SSZ` and a space.
fn has_timestamp(line: &str) -> bool {
    let pattern = line.replace(|character: char| character.is_ascii_digit(), "0");
    pattern.starts_with("00:00:00Z ")
}

#[test]
fn timestamps_every_line_after_loading_site() {
    let site = Site::from_text(BOOT_SITE);
    let server = BootServer::start_server(&site, "");
    assert!(!server.is_live_boot_served(CP1_QUERY));
    server.wait_for_log("Z rejected /ipxe for cp1 from 127.0.0.1: the machine is not armed; booting from disk\n");

    let log = server.read_log();
    assert!(log.starts_with("Created secrets.yaml"), "{log}");
    let server_lines = log.lines().skip_while(|line| !line.contains("state directory: "));
    assert_eq!(server_lines.map(has_timestamp).min(), Some(true), "{log}");
    assert_not_contains(&log, "DEBUG");
}

#[test]
fn logs_requests_and_state_changes_without_query_if_verbose() {
    let site = Site::from_text(BOOT_SITE);
    site.expect_success("install cp1");
    let server = BootServer::start_server(&site, "--verbose");
    assert!(server.is_live_boot_served(&format!("{CP1_QUERY}&reason=s3cret")));
    server.wait_for_log("cp1: booting");

    let log = server.read_log();
    assert_contains(&log, r#"received request method=GET path="/ipxe""#);
    assert_contains(&log, "machine{name=cp1}");
    assert_contains(&log, "stage=Booting");
    assert_not_contains(&log, "s3cret");
}

#[test]
fn truncates_logged_path() {
    let site = Site::from_text(BOOT_SITE);
    let server = BootServer::start_server(&site, "");
    assert_eq!(server.send_get_request(&format!("/{}", "a".repeat(1000))).0, 404);
    server.wait_for_log(&format!("rejected /{} from ", "a".repeat(199)));
}

#[test]
fn responds_while_standard_error_is_blocked() {
    let site = Site::from_text(BOOT_SITE);
    let mut process = Command::new(env!("CARGO_BIN_EXE_firesteel"))
        .args(["serve", "--listen", "127.0.0.1:0", "--assets", "assets"])
        .current_dir(site.get_path(""))
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stderr = BufReader::new(process.stderr.take().unwrap());

    // The server must be killed even if an assertion fails.
    let result = std::thread::spawn(move || {
        let mut log = String::new();
        while parse_listen_address(&log).is_none() {
            assert_ne!(stderr.read_line(&mut log).unwrap(), 0, "{log}");
        }
        let address = parse_listen_address(&log).unwrap();
        // These requests log about 250 KB, and a pipe buffers 64 KB.
        let head = format!("GET /{} HTTP/1.0", "a".repeat(200));
        for _ in 0..1000 {
            assert_eq!(parse_response(&send_request(address, &head)).0, 404);
        }
    })
    .join();
    process.kill().unwrap();
    process.wait().unwrap();
    result.unwrap();
}
