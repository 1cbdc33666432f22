//! The requirements of VMs that can be tested without QEMU. `tests/tools/vm.rs` tests the `vm` commands.

use crate::support::{LAB_SITE, Site};

#[test]
fn keeps_default_configs_within_fw_cfg_size_limit() {
    let site = Site::from_text(LAB_SITE);
    site.edit_site("[controller, etcd]", "[controller, etcd, worker]")
        .edit_site("name: lab", "name: lab\n  vip: 192.0.2.10");
    for (machine, max_kilobytes) in [("w1", 32), ("w2", 32), ("cp1", 96)] {
        let size = site.expect_success(&format!("render {machine}")).len();
        assert!(size < max_kilobytes * 1000, "{machine} has {size} bytes");
    }
}
