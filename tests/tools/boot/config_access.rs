//! The conditions under which the server serves a config and accepts a report.

use super::boot_fixture::SERVER_ADDRESS;
use super::client::{UNKNOWN_ADDRESS, create_fixture};
use crate::support::assert_contains;
use crate::support::boot_site::{BOOT_SITE, CP1_QUERY, DISKLESS_QUERY, INSTALL_DISK, W1_QUERY, decode_files};

#[test]
fn installs_machine_once_then_boots_from_disk() {
    let fixture = create_fixture(BOOT_SITE);
    let _server = fixture.start_server("");
    let get_progress = || fixture.get_machine_status("cp1")["progress"].clone();
    assert!(!fixture.is_live_boot_served(CP1_QUERY));
    assert_eq!(fixture.send_http_request(&format!("/ignition?{CP1_QUERY}")).0, 503);
    assert_eq!(
        fixture.request_cp1_config(""),
        (503, "the machine is not armed\n".into())
    );
    assert_eq!(get_progress(), "closed");

    fixture.run_command("firesteel install cp1");
    assert_eq!(get_progress(), "waiting");
    assert!(fixture.is_live_boot_served(CP1_QUERY) && !fixture.is_live_boot_served(W1_QUERY));
    assert_eq!(get_progress(), "booting");
    let send_report = || fixture.send_report(11, "installed").0;
    assert_eq!(send_report(), 409);

    assert_eq!(
        fixture.request_cp1_config(""),
        (200, fixture.run_command("firesteel render cp1"))
    );
    assert_eq!(fixture.request_cp1_config("").0, 410);
    assert_eq!(get_progress(), "installing");
    assert_eq!((send_report(), send_report()), (200, 200));
    assert!(!fixture.is_live_boot_served(CP1_QUERY));
    assert_eq!(fixture.request_cp1_config("").0, 503);
    assert_eq!(get_progress(), "installed");
    fixture.wait_for_log("rejected /ipxe for cp1 from 192.0.2.99: the machine is already installed; booting from disk");
}

#[test]
fn rejects_config_request_and_report_from_other_address() {
    let fixture = create_fixture(BOOT_SITE);
    fixture.run_command("firesteel install --all");
    let _server = fixture.start_server("");
    let path = format!("/config?{CP1_QUERY}&disk={INSTALL_DISK}");
    let http_url = format!("http://{SERVER_ADDRESS}{path}");
    let https_url = format!("https://{SERVER_ADDRESS}{path}");
    let wrong_address_response = (403, "the request is not from the machine's own address\n".into());
    assert_eq!(
        fixture.send_tls_request(UNKNOWN_ADDRESS, "GET", &path),
        wrong_address_response
    );
    assert_eq!(
        fixture.send_tls_request("192.0.2.21", "GET", &format!("{path}&{W1_QUERY}")),
        wrong_address_response
    );
    assert_eq!(
        fixture.run_curl(
            UNKNOWN_ADDRESS,
            &["--insecure", "-H", "X-Forwarded-For: 192.0.2.11", &https_url]
        ),
        wrong_address_response
    );
    assert_eq!(
        fixture.run_curl("192.0.2.11", &[&http_url]),
        (403, "this path is served only over TLS\n".into())
    );
    assert_eq!(
        fixture.run_curl("192.0.2.11", &["--insecure", "--head", &https_url]).0,
        405
    );
    fixture.wait_for_log("rejected /config for cp1 from 192.0.2.99: the request is not from the machine's own address");

    for query in [CP1_QUERY, W1_QUERY, DISKLESS_QUERY, "mac=52:54:00:ab:cd:41"] {
        let files = decode_files(&fixture.fetch_installer_config(query));
        assert!(
            !files.contains("PRIVATE KEY") && !files.contains("not-for-the-installer"),
            "{files}"
        );
    }

    // None of the rejected requests consumed the single-use config.
    assert_eq!(fixture.request_cp1_config("").0, 200);
    for result in ["installed", "failed"] {
        assert_eq!(
            fixture.send_tls_request(UNKNOWN_ADDRESS, "POST", &format!("/report?{CP1_QUERY}&result={result}")),
            wrong_address_response
        );
    }
    assert_eq!(fixture.get_machine_status("cp1")["progress"], "installing");
}

#[test]
fn rejects_config_request_while_installed_system_responds() {
    let fixture = create_fixture(&BOOT_SITE.replace("name: w1, ", "name: w1, kubelet_config: {port: 20250}, "));
    fixture.run_command("firesteel install --all");
    let _server = fixture.start_server("");
    let start_listener = |address: &str| {
        fixture.start_process(
            &format!("exec firesteel serve --listen {address}"),
            "listener.log",
            "serving ",
        )
    };
    let create_rejection = |address| {
        (
            503,
            format!("the installed system still accepts connections at {address}\n"),
        )
    };

    for (address, host) in [
        ("192.0.2.11:10250", 11),
        ("192.0.2.11:6443", 11),
        ("192.0.2.21:20250", 21),
    ] {
        let _listener = start_listener(address);
        assert_eq!(fixture.request_config(host, ""), create_rejection(address));
    }
    for address in ["192.0.2.22:10250", "192.0.2.22:22"] {
        let _listener = start_listener(address);
        assert_eq!(fixture.request_diskless_config(), create_rejection(address));
    }
    assert_eq!(fixture.request_diskless_config().0, 200);

    // The live installer runs sshd.
    let _listener = start_listener("192.0.2.11:22");
    assert_eq!(fixture.request_cp1_config("").0, 200);
}

#[test]
fn blocks_only_reinstall_if_kubelet_port_is_filtered() {
    let fixture = create_fixture(BOOT_SITE);
    let _server = fixture.start_server("");
    // The rule for the local table must have a lower priority than the `prohibit` rule.
    fixture.run_command("ip rule add priority 2 lookup local; ip rule delete priority 0");
    fixture.run_command("ip rule add priority 1 ipproto tcp dport 10250 prohibit");
    fixture.complete_install("w1", 21);
    fixture.run_command("firesteel install w1");
    let (status, reason) = fixture.request_config(21, "");
    assert_eq!(status, 503);
    assert_contains(
        &reason,
        "cannot determine whether the installed system has stopped: connecting to 192.0.2.21:10250",
    );
    fixture.run_command("ip rule delete priority 1");
    assert_eq!(fixture.request_config(21, "").0, 200);
}

#[test]
fn serves_config_to_one_of_concurrent_requests() {
    let fixture = create_fixture(BOOT_SITE);
    fixture.run_command("firesteel install cp1");
    let _server = fixture.start_server("");
    let statuses = fixture.run_command(&format!(
        "curl -sS --insecure --interface 192.0.2.11 --parallel --parallel-immediate -o 'response#1' -w '%{{http_code}} ' \
         'https://{SERVER_ADDRESS}/config?{CP1_QUERY}&disk={INSTALL_DISK}&try=[1-20]'"
    ));
    assert_eq!(statuses.replace("410 ", ""), "200 ");
}

#[test]
fn persists_state_across_kill_and_disarms_machines_without_state() {
    let fixture = create_fixture(BOOT_SITE);
    fixture.run_command("firesteel install cp1 w1 ram --state custom-state");
    let server = fixture.start_server("--state custom-state");
    assert_eq!(fixture.request_cp1_config("").0, 200);
    drop(server);

    let _server = fixture.start_server("--state custom-state");
    assert_eq!(fixture.request_cp1_config("").0, 410);
    assert!(fixture.is_live_boot_served(W1_QUERY) && fixture.is_live_boot_served(DISKLESS_QUERY));
    fixture.run_command("sed -i 's/\"format\":2/\"format\":3/' custom-state/w1.json");
    assert!(!fixture.is_live_boot_served(W1_QUERY));
    fixture.wait_for_log("unsupported state format 3");
    fixture.run_command("rm -r custom-state");
    assert!(!fixture.is_live_boot_served(DISKLESS_QUERY));
    assert_eq!(fixture.request_diskless_config().0, 503);
}

#[test]
fn reports_retry_command_for_interrupted_install() {
    let fixture = create_fixture(BOOT_SITE);
    fixture.run_command("firesteel install cp1 --state 'my state'");
    let _server = fixture.start_server("--state 'my state'");
    assert_eq!(fixture.request_cp1_config("").0, 200);
    assert!(!fixture.is_live_boot_served(CP1_QUERY));
    let status = fixture.get_machine_status("cp1");
    assert_eq!(status["progress"], "failed");
    assert_contains(status["detail"].as_str().unwrap(), "interrupted");
    assert_contains(status["remedy"].as_str().unwrap(), "cp1 --wipe --destroy-etcd-data");

    fixture.run_command(status["remedy"].as_str().unwrap());
    assert!(fixture.is_live_boot_served(CP1_QUERY));
    assert_eq!(fixture.request_cp1_config("gpt").0, 200);
}

#[test]
fn rejects_wipe_if_install_disk_changed_after_arming() {
    let fixture = create_fixture(BOOT_SITE);
    fixture.run_command("firesteel install cp1 --wipe --destroy-etcd-data");
    fixture.write_file("site.yaml", BOOT_SITE.replace(INSTALL_DISK, "/dev/disk/by-id/data"));
    let _server = fixture.start_server("");
    assert_eq!(fixture.request_cp1_config("gpt").0, 409);
    let response = fixture.send_tls_request(
        "192.0.2.11",
        "GET",
        &format!("/config?{CP1_QUERY}&disk=/dev/disk/by-id/data&holds=xfs"),
    );
    assert_eq!(
        response,
        (409, "install disk /dev/disk/by-id/data is not empty (xfs)\n".into())
    );
}
