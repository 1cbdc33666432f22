//! Machine lookup, site reloads and connection limits.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use firesteel::files::{Access, write_atomically};
use serde_json::json;

use super::run_script;
use crate::support::boot_server::BootServer;
use crate::support::boot_site::{BOOT_SITE, CP1_QUERY, decode_files, parse_config_response};
use crate::support::{Site, assert_contains};

#[test]
fn accepts_every_mac_format_and_lists_unknown_machines() {
    let site = Site::from_text(BOOT_SITE);
    site.expect_success("install db");
    let server = BootServer::start_server(&site, "");
    for mac in [
        "52:54:00:ab:cd:41",
        "52-54-00-AB-CD-42",
        "5254.00ab.cd42",
        "525400abcd41",
        "52%3A54%3A00%3Aab%3Acd%3A42",
    ] {
        assert!(server.is_live_boot_served(&format!("mac={mac}")), "{mac}");
    }
    for query in ["", "mac=", "mac=%0Ashell", "mac=02-00-00-00-00-01&serial=S%0A1&uuid="] {
        assert!(!server.is_live_boot_served(query), "{query}");
    }
    let unknown = &server.get_status()["unknown"];
    assert_eq!(unknown.as_array().unwrap().len(), 1);
    assert_eq!(unknown[0]["mac"], "02:00:00:00:00:01");
    assert_eq!(unknown[0]["address"], "127.0.0.1");
    assert_eq!(unknown[0]["labels"], json!({"serial": "S 1"}));
    for (path, expected_status) in [
        ("/ignition?mac=02-00-00-00-00-01", 503),
        ("/ignition", 400),
        ("/nothing", 404),
    ] {
        assert_eq!(server.send_get_request(path).0, expected_status, "{path}");
    }
}

#[test]
fn reloads_site_and_keeps_snapshot_on_parse_error() {
    let site = Site::from_text(BOOT_SITE);
    let replace_file = |name, contents: &str| write_atomically(&site.get_path(name), contents, Access::Public).unwrap();
    let new_query = "mac=52:54:00:00:00:51";
    site.expect_success("install cp1");
    let server = BootServer::start_server(&site, "");
    assert!(!server.is_live_boot_served(new_query));

    replace_file("site.yaml", &format!("include: [more.csv]\n{BOOT_SITE}"));
    server.wait_for_log("cannot read more.csv");
    assert_eq!(server.get_status()["site_has_fault"], true);
    assert!(server.is_live_boot_served(CP1_QUERY));

    let csv = "name,roles,mac,address\nnew,worker,52:54:00:00:00:51,192.0.2.51/24\n";
    replace_file("more.csv", csv);
    server.wait_until("the reload", || server.get_status()["site_has_fault"] == false);
    assert_eq!(server.get_status()["unknown"], json!([]));
    site.expect_success("install new");
    assert!(server.is_live_boot_served(new_query));

    replace_file("more.csv", &csv.replace("192.0.2.51", "192.0.2.52"));
    server.wait_until("the new address", || {
        let status = server.get_status();
        let mut machines = status["machines"].as_array().unwrap().iter();
        machines.any(|machine| machine["name"] == "new" && machine["address"] == "192.0.2.52")
    });
    let installer = parse_config_response(server.send_get_request(&format!("/ignition?{new_query}")));
    assert_contains(&decode_files(&installer), "192.0.2.52/24");
}

#[test]
fn responds_despite_idle_and_slow_clients() {
    let site = Site::from_text(BOOT_SITE);
    run_script(&site, "mkdir assets; truncate -s 300M assets/big; chmod 644 assets/big");
    // This limit allows 32 connections.
    let server = BootServer::start_with_setup(&site, "ulimit -n 128", "--assets assets");
    let open_connection = |request: &[u8]| {
        let mut stream = TcpStream::connect(&server.address).unwrap();
        // Shorter than the server's idle timeout, so that only eviction can free a connection.
        stream.set_read_timeout(Some(Duration::from_secs(50))).unwrap();
        let _ = stream.write_all(request);
        stream
    };
    let stalling_requests: [&[u8]; 4] = [
        b"",
        b"GET /ipxe HT",
        b"\x16\x03\x01",
        b"GET /assets/big HTTP/1.1\r\nHost: a\r\n\r\n",
    ];
    let requests = stalling_requests.into_iter().cycle().take(400);
    let _stalled_connections: Vec<_> = requests.map(open_connection).collect();

    let mut response = String::new();
    let mut connection = open_connection(b"GET /healthz HTTP/1.0\r\n\r\n");
    connection.read_to_string(&mut response).unwrap();
    assert!(response.ends_with("\r\n\r\nok\n"), "{response}");
}
