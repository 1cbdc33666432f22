//! Ignition accepts the kubelet unit of a machine with many labels.

use std::process::Command;

use crate::support::Site;

#[test]
fn validates_config_with_large_label_set() {
    for label_count in [50, 1000] {
        let labels: Vec<_> = (0..label_count)
            .map(|index| format!("example.org/label-{index:04}: value-of-label-{index}"))
            .collect();
        let site = Site::create_lab("", "", &format!("labels: {{{}}}", labels.join(", ")));
        site.write_file("w1.ign", site.expect_success("render w1"));
        let output = Command::new("ignition-validate")
            .arg(site.get_path("w1.ign"))
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}
