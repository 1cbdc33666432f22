//! `install --wipe` against running etcd members.

use firesteel::ignition::Config;

use crate::boot_fixture::{BootFixture, ChildGuard, SERVER_ADDRESS};
use crate::harness::guest::run_build_script;
use crate::support::{assert_contains, read_config_text};

#[test]
fn rejects_wipe_without_quorum_of_running_etcd_members() {
    let site = "
cluster: {name: rack, kubernetes: 1.34.3, vip: 192.0.2.10}
defaults: {install_disk: /dev/disk/by-id/test}
machines:
  - {name: cp1, roles: [controller, etcd], mac: '52:54:00:00:00:11', address: 192.0.2.11/24}
  - {name: cp2, roles: [controller, etcd], mac: '52:54:00:00:00:12', address: 192.0.2.12/24}
  - {name: cp3, roles: [controller, etcd], mac: '52:54:00:00:00:13', address: 192.0.2.13/24}
";
    let fixture = BootFixture::create_with_network(site, "ip address add 192.0.2.2/24 dev lo");
    extract_etcd_files(&fixture);
    let _server = fixture.start_server("");
    let assert_wipe_is_rejected = |machines: &str, expected: &str| {
        let output = fixture.try_run_command(&format!("firesteel install {machines} --wipe"));
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1), "{stderr}");
        assert_contains(&stderr, expected);
    };
    let run_etcdctl = |index: u8, arguments: &str| {
        fixture.try_run_command(&format!(
            "cd cp{index}; ../etcdctl --cacert ca.crt --cert peer.crt --key peer.key \
             --endpoints https://192.0.2.1{index}:2379 {arguments}"
        ))
    };
    let wait_until_healthy = |indexes: &[u8]| {
        fixture.wait_until("etcd is healthy", || {
            indexes
                .iter()
                .all(|index| run_etcdctl(*index, "endpoint health").status.success())
        });
    };
    let request_config = || {
        fixture.run_command(&format!(
            "curl -sS --insecure --interface 192.0.2.11 \
             'https://{SERVER_ADDRESS}/config?mac=52:54:00:00:00:11&disk=/dev/disk/by-id/test&holds=gpt'"
        ))
    };

    // cp2 and cp3 exist only in the site.
    let only_member = start_etcd(&fixture, 1, &[1]);
    wait_until_healthy(&[1]);
    assert_wipe_is_rejected(
        "cp1",
        "etcd needs 1 of its 1 members, and would keep 0 healthy with `cp1` wiped",
    );
    fixture.write_file(
        "site.yaml",
        site.replace("cp1, roles: [controller, etcd]", "renamed, roles: [controller]"),
    );
    assert_wipe_is_rejected(
        "renamed",
        "etcd needs 1 of its 1 members, and would keep 0 healthy with `renamed` wiped",
    );
    drop(only_member);
    fixture.run_command("rm -r cp1/data");
    fixture.write_file("site.yaml", site);

    let [cp1, cp2, _cp3] = [1, 2, 3].map(|index| start_etcd(&fixture, index, &[1, 2, 3]));
    wait_until_healthy(&[1, 2, 3]);
    assert_wipe_is_rejected("cp1 cp2", "etcd needs 2 of its 3 members, and would keep 1 healthy");
    fixture.run_command("firesteel install cp1 --wipe");
    assert_wipe_is_rejected("cp2", "would keep 1 healthy with `cp1`, `cp2` wiped");

    // cp2 fails after `install --wipe` and before the config request.
    drop((cp1, cp2));
    let response = request_config();
    assert_contains(&response, "was not wiped: `cp1` may hold etcd data");
    let cp2 = start_etcd(&fixture, 2, &[1, 2, 3]);
    wait_until_healthy(&[2, 3]);
    assert_wipe_is_rejected(
        "cp2",
        "etcd needs 2 of its 3 members, and would keep 1 healthy with `cp2` wiped",
    );
    fixture.run_command("firesteel install cp1 --wipe");
    let config: Config = serde_json::from_str(&request_config()).unwrap();
    assert_eq!(
        read_config_text(&config, "/var/lib/firesteel-etcd/bootstrap-policy"),
        "deny\n"
    );

    // Without the role, cp1 is protected until the cluster has removed it.
    fixture.write_file(
        "site.yaml",
        site.replace("cp1, roles: [controller, etcd]", "cp1, roles: [worker]"),
    );
    assert_wipe_is_rejected("cp1", "`cp1` has no etcd role but is still a member");
    let members = String::from_utf8(run_etcdctl(2, "member list").stdout).unwrap();
    let member_line = members.lines().find(|line| line.contains(", cp1, ")).unwrap();
    let (member_id, _) = member_line.split_once(',').unwrap();
    fixture.wait_until("cp1 is removed", || {
        run_etcdctl(2, &format!("member remove {member_id}")).status.success()
    });
    fixture.run_command("firesteel install cp1 --wipe");
    drop(cp2);
    assert_wipe_is_rejected("cp1", "`cp1` may hold etcd data");
}

/// Links etcd's programs from the testbed's cache, and writes each member's certificates and keys to `cpN/`.
fn extract_etcd_files(fixture: &BootFixture) {
    let debian_root = run_build_script("testbed/cluster/asset", &["debian"]);
    fixture.run_command(&format!("ln -s '{}'/usr/bin/etcd{{,ctl}} .", debian_root.display()));
    for name in ["cp1", "cp2", "cp3"] {
        let config: Config = serde_json::from_str(&fixture.run_command(&format!("firesteel render {name}"))).unwrap();
        for file in &config.storage.files {
            if let Some(file_name) = file.path.strip_prefix("/etc/kubernetes/pki/etcd/") {
                fixture.write_file(&format!("{name}/{file_name}"), file.contents.decode_contents().unwrap());
            }
        }
    }
}

/// Starts the member `cp{index}` of a cluster whose members are `member_indexes`.
fn start_etcd(fixture: &BootFixture, index: u8, member_indexes: &[u8]) -> ChildGuard {
    let members: Vec<_> = member_indexes
        .iter()
        .map(|index| format!("cp{index}=http://192.0.2.1{index}:2380"))
        .collect();
    let client_url = format!("https://192.0.2.1{index}:2379");
    let peer_url = format!("http://192.0.2.1{index}:2380");
    let command = format!(
        "cd cp{index}; exec ../etcd --name cp{index} --data-dir data --initial-cluster {} \
         --listen-client-urls {client_url} --advertise-client-urls {client_url} \
         --listen-peer-urls {peer_url} --initial-advertise-peer-urls {peer_url} \
         --client-cert-auth --trusted-ca-file ca.crt --cert-file server.crt --key-file server.key",
        members.join(",")
    );
    fixture.start_process(&command, &format!("cp{index}.log"), "starting an etcd server")
}
