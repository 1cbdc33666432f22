//! Real programs read the secrets that Ignition wrote, and no other user can.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::harness::{Testbed, ensure_contains_all, wait_until};
use crate::support::{assert_contains, assert_not_contains};

/// Only w1 is powered on, and it runs no Kubernetes.
const SITE: &str = r#"
cluster: {name: secrets}
defaults:
  network: {gateway: 192.0.2.1}
machines:
  - {name: cp1, roles: [controller, etcd], mac: 52:54:00:00:00:11, address: 192.0.2.11/24}
  - name: w1
    roles: [worker]
    mac: 52:54:00:00:00:21
    address: 192.0.2.21/24
    passwd: {users: [{name: agent}]}
    storage:
      files:
        - path: /etc/systemd/network/site0.netdev
          contents: {inline: "[NetDev]\nName=site0\nKind=bridge\nDescription={{secrets.token}}\n"}
        - path: /etc/systemd/network/50-site0.network
          contents: {inline: "[Match]\nName=site0\n[Link]\nRequiredForOnline=no\n[Network]\nConfigureWithoutCarrier=yes\n"}
          append: [{inline: "Description={{secrets.token}}\nAddress=198.51.100.21/24\n"}]
        - path: /etc/systemd/resolved.conf.d/site.conf
          contents: {inline: "; {{secrets.token}}\n[Resolve]\nDomains=site.test\n"}
        - path: /etc/agent/token
          contents: {inline: "{{secrets.token}}\n"}
    systemd:
      units:
        - {name: kubelet.service, mask: true}
        - name: agent.service
          enabled: true
          contents: |
            [Service]
            Type=oneshot
            RemainAfterExit=yes
            User=agent
            UMask=0077
            StateDirectory=agent
            Environment="TOKEN={{secrets.token}} 100%% $x \"y\" \\z"
            ExecStart=/bin/sh -c '{ cat /etc/agent/token; printenv TOKEN; } >/var/lib/agent/output'
            [Install]
            WantedBy=multi-user.target
"#;

#[test]
fn restricts_secrets_to_intended_programs() {
    let testbed = Testbed::create_empty();
    let secrets_path = testbed.write_file("secrets.yaml", "user: {token: Xylophone7}\n");
    fs::set_permissions(secrets_path, fs::Permissions::from_mode(0o600)).unwrap();
    testbed.build_site(SITE);
    let host = testbed.get_host("w1");
    host.power_on();

    wait_until("agent.service has finished", || {
        host.try_run_script("systemctl is-active agent.service || systemctl is-failed agent.service")
    });
    assert_eq!(
        host.run_script("cat /var/lib/agent/output"),
        "Xylophone7\nXylophone7 100% $x \"y\" \\z"
    );
    for (command, expected) in [
        ("ip address show site0", "198.51.100.21/24"),
        ("resolvectl domain", "site.test"),
    ] {
        wait_until(&format!("`{command}` prints {expected}"), || {
            ensure_contains_all(&host.try_run_script(command)?, &[expected])
        });
    }

    let search_script = "grep -rIs Xylophone7 /etc /var/lib/agent; systemctl show agent.service; true";
    let readable_text = host.run_script(&format!(
        "setpriv --reuid=core --regid=core --clear-groups sh -c '{search_script}'"
    ));
    assert_contains(
        &readable_text,
        "EnvironmentFiles=/etc/firesteel/environment/agent.service.env",
    );
    assert_not_contains(&readable_text, "Xylophone7");
}
