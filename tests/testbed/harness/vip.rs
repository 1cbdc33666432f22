//! Checks of which controller has the virtual IP.

use std::thread;

use anyhow::ensure;

use super::host::Host;
use super::testbed::Testbed;
use super::wait::wait_until;

/// Returns false for a host that is powered off.
pub fn has_address(host: &Host, address: &str) -> bool {
    host.try_run_script(&format!("ip address show to {address}"))
        .is_ok_and(|output| !output.is_empty())
}

/// Waits until exactly one of `controller_names` has `vip`, and returns that host.
#[track_caller]
pub fn wait_for_vip_owner<'a>(testbed: &'a Testbed, controller_names: &[&str], vip: &str) -> Host<'a> {
    wait_until(&format!("exactly one controller has {vip}"), || {
        let mut owners: Vec<_> = controller_names
            .iter()
            .map(|name| testbed.get_host(name))
            .filter(|host| has_address(host, vip))
            .collect();
        ensure!(owners.len() == 1, "{} controllers have {vip}", owners.len());
        Ok(owners.remove(0))
    })
}

/// Asserts that each host acquires its VIP, and then keeps it for several VRRP advertisement intervals.
pub fn assert_vips_are_stable(owners: [(&Host, &str); 2]) {
    for (host, vip) in owners {
        wait_until(&format!("{} has {vip}", host.name), || {
            host.try_run_script(&format!("ip address show to {vip} | grep inet"))
        });
    }
    thread::scope(|scope| {
        for (host, vip) in owners {
            scope.spawn(move || assert_address_is_kept(host, vip));
        }
    });
}

fn assert_address_is_kept(host: &Host, address: &str) {
    // The kernel reports every removal, however brief. `timeout` exits with 124.
    let events = host.run_script("timeout 8 ip -oneline monitor address || [ $? = 124 ]");
    let was_removed = events
        .lines()
        .any(|event| event.starts_with("Deleted") && event.contains(&format!(" {address}/")));
    assert!(
        !was_removed && has_address(host, address),
        "{} lost {address}:\n{events}",
        host.name
    );
}
