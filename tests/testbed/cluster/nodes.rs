//! Assertions on the kubelet, containerd, downloads and the operating system's units.

use anyhow::ensure;

use crate::harness::{Host, Testbed, wait_until};
use crate::support::{assert_contains, assert_not_contains};

pub fn assert_hosts_run_containerd_2(testbed: &Testbed) {
    for host in testbed.list_hosts() {
        let template = "{.status.nodeInfo.containerRuntimeVersion}";
        let runtime = testbed.run_kubectl(&format!("get node {} -o jsonpath={template}", host.name));
        assert!(runtime.starts_with("containerd://2."), "{} runs {runtime}", host.name);

        // Flatcar LTS has 1.7, which must find the same settings in the file.
        let settings =
            host.run_script("/usr/lib/testbed/containerd-1.7 --config /etc/containerd/config.toml config dump");
        for expected in [
            r#"sandbox_image = "registry.k8s.io/pause:3.10.1""#,
            r#"config_path = "/etc/containerd/certs.d""#,
            r#"bin_dir = "/opt/cni/bin""#,
            "SystemdCgroup = true",
        ] {
            assert_contains(&settings, expected);
        }
    }
}

pub fn assert_kubelet_starts_with_swap(host: &Host) {
    let log = wait_until("the kubelet has started or exited", || {
        host.try_run_script("journalctl --unit kubelet --output cat | grep -E 'Started kubelet|command failed'")
    });
    assert_contains(&host.run_script("cat /proc/swaps"), "/dev/zram0");
    assert_not_contains(&log, "command failed");
}

pub fn assert_updaters_use_proxy(host: &Host, units: &[&str]) {
    for unit in units {
        host.run_script(&format!("systemctl start {unit}"));
        let environment = host.run_script(&format!(
            "tr '\\0' '\\n' </proc/$(systemctl show -P MainPID {unit})/environ"
        ));
        assert!(
            environment.contains("https_proxy=http://192.0.2.1:3128"),
            "{unit} on {}:\n{environment}",
            host.name
        );
    }
}

pub fn assert_system_resources_are_reserved(testbed: &Testbed) {
    // The hosts' eviction threshold adds 1 MiB.
    for (node, expected_mebibytes) in [("cp1", 641), ("w1", 385)] {
        let get_mebibytes = |field: &str| {
            let quantity = testbed.run_kubectl(&format!("get node {node} -o jsonpath={{.status.{field}.memory}}"));
            match quantity.strip_suffix("Ki") {
                Some(kibibytes) => kibibytes.parse::<u64>().unwrap() / 1024,
                None => quantity.strip_suffix("Mi").unwrap().parse().unwrap(),
            }
        };
        assert_eq!(
            get_mebibytes("capacity") - get_mebibytes("allocatable"),
            expected_mebibytes,
            "{node}"
        );
    }
}

/// Only the kubelet runs a `preStop` hook, so its file shows that the shutdown waited for the kubelet.
pub fn assert_pods_stop_before_reboot(testbed: &Testbed, host: &Host) {
    testbed.apply_manifest(&format!(
        "apiVersion: v1
kind: Pod
metadata: {{name: graceful}}
spec:
  nodeName: {}
  volumes: [{{name: state, hostPath: {{path: /var/lib/graceful, type: DirectoryOrCreate}}}}]
  containers:
    - name: main
      image: busybox:testbed
      command: [sh, -c, 'trap exit TERM; sleep inf & wait']
      volumeMounts: [{{name: state, mountPath: /state}}]
      # Longer than logind's default delay of 5 s.
      lifecycle: {{preStop: {{exec: {{command: [sh, -c, 'sleep 7; touch /state/stopped']}}}}}}",
        host.name
    ));
    testbed.wait_for_pod("graceful");
    let boot_id = host.run_script("cat /proc/sys/kernel/random/boot_id");
    // The shutdown may kill the command before it returns.
    host.run_script("systemd-run --on-active=1 --timer-property=AccuracySec=1 systemctl reboot");
    wait_until("the node reports a new boot ID", || {
        let reported_boot_id = testbed.try_run_kubectl(&format!(
            "get node {} -o jsonpath={{.status.nodeInfo.bootID}}",
            host.name
        ))?;
        ensure!(reported_boot_id != boot_id, "the boot ID is still {boot_id}");
        Ok(())
    });
    assert!(
        host.get_disk_path("/var/lib/graceful/stopped").exists(),
        "the preStop hook did not finish"
    );
    testbed.wait_for_all_nodes();
}

/// Powers on `worker`, which has the valid kubelet when this returns.
pub fn assert_download_with_wrong_digest_is_rejected(testbed: &Testbed, worker: &Host) {
    let valid_kubelet = testbed.run_on_lan("cat $TESTBED/downloads/kubelet-in-namespace") + "\n";
    testbed.serve_file("kubelet-in-namespace", "#!/bin/sh\ntouch /var/tmp/ran\n");
    worker.power_on();
    wait_until("the download is rejected twice", || {
        let log = worker.try_run_script("journalctl --unit firesteel-download@kubelet")?;
        ensure!(log.matches("SHA-256 mismatch").count() >= 2, "{log}");
        Ok(())
    });
    assert!(!worker.get_disk_path("/opt/bin/kubelet").exists());

    testbed.serve_file("kubelet-in-namespace", valid_kubelet);
    wait_until("the valid kubelet is active", || {
        worker.try_run_script("systemctl is-active kubelet")
    });
    assert!(!worker.get_disk_path("/var/tmp/ran").exists());
}
