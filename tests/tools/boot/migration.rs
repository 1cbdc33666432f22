//! The migration of the install state from format 1.

use super::boot_fixture::BootFixture;
use super::client::create_fixture;
use crate::support::assert_contains;
use crate::support::boot_site::{BOOT_SITE, INSTALL_DISK, decode_files, parse_config_response};

/// Writes state files of format 1, in which cp1 is installed, and w1 is armed for a wipe.
fn write_format_1_states(fixture: &BootFixture, since: &str) {
    let wipe = format!(r#"{{"device":"{INSTALL_DISK}","macs":["52:54:00:00:00:21"]}}"#);
    for (name, stage, wipe) in [("cp1", "installed", "null"), ("w1", "waiting", &wipe)] {
        let record =
            format!(r#"{{"stage":"{stage}","since":"{since}","armed_until":"2999-01-01T00:00:00Z","wipe":{wipe}}}"#);
        fixture.write_file(
            &format!(".firesteel/boot/{name}.json"),
            format!("{{\"format\":1,\"record\":{record}}}\n"),
        );
    }
}

#[test]
fn migrates_format_1_state_with_etcd_history() {
    let fixture = create_fixture(BOOT_SITE);
    fixture.run_command("firesteel build");
    write_format_1_states(&fixture, "2020-01-01T00:00:00Z");
    assert_contains(
        &fixture.expect_failure("firesteel install --all", 1),
        "is older than the secrets of `rack`",
    );

    write_format_1_states(&fixture, fixture.run_command("date --utc +%FT%TZ").trim());
    let _server = fixture.start_server("");
    assert_contains(
        &fixture.read_file(".firesteel/boot/cp1.json"),
        r#"{"format":2,"cluster":{"name":"rack","#,
    );
    assert_eq!(fixture.get_machine_status("cp1")["progress"], "installed");
    assert_eq!(fixture.request_config(21, "gpt").0, 200);
    fixture.run_command("firesteel install cp1");
    let config = parse_config_response(fixture.request_cp1_config(""));
    assert_contains(
        &decode_files(&config),
        "/var/lib/firesteel-etcd/bootstrap-policy\ndeny\n",
    );
}
