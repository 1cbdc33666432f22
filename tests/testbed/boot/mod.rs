//! Guests boot through DHCP, TFTP, iPXE and Ignition, install an OS, and then boot from their disks.
//!
//! The Debian guest substitutes for the live systems, and `testbed/boot/` has stubs of their installers.

mod environment;
mod etcd_quorum;
mod install;

use self::environment::{DhcpMode, Firmware, GUEST_MAC, create_fixture, format_site, power_on_guest, start_services};
use crate::support::assert_not_contains;

#[test]
fn boots_diskless_worker() {
    let worker =
        format!("  - {{name: w1, roles: [worker], mac: '{GUEST_MAC}', address: 192.0.2.21/24, install_disk: none}}");
    let site = format_site("flatcar").replace(GUEST_MAC, "52:54:00:00:00:01") + &worker;
    let fixture = create_fixture(&site);
    let _services = start_services(&fixture, DhcpMode::Proxied);
    fixture.run_command("firesteel install w1");
    let mut guest = power_on_guest(&fixture, Firmware::Bios);
    guest.wait_for_console_text("guest: w1 is up at 192.0.2.21");
    guest.run_script("test -s /etc/kubernetes/kubelet.conf");
    assert_eq!(
        fixture.get_machine_status("w1")["detail"],
        "diskless; armed until cancelled"
    );
}

#[test]
fn reloads_proxy_dhcp_on_site_change_and_stops_it_with_server() {
    let fixture = create_fixture(&format_site("flatcar").replace(GUEST_MAC, "52:54:00:00:00:01"));
    fixture.run_command("cp /usr/lib/ipxe/undionly.kpxe ipxe");
    let mut services = start_services(&fixture, DhcpMode::Proxied);
    let guest = power_on_guest(&fixture, Firmware::Bios);
    fixture.wait_until("the unknown machine is listed", || {
        fixture.get_status()["unknown"][0]["mac"] == GUEST_MAC
    });
    drop(guest);
    assert_not_contains(&fixture.read_file("serve.log"), "dnsmasq: sent");

    fixture.write_file("site.yaml", format_site("flatcar"));
    fixture.wait_until("dnsmasq has restarted", || {
        fixture.read_file("serve.log").matches("TFTP root").count() == 2
    });
    let _guest = power_on_guest(&fixture, Firmware::Bios);
    fixture.wait_for_log("the machine is not armed; booting from disk");

    let is_listening = || !fixture.run_command("ss -Hlun sport = :4011").is_empty();
    assert!(is_listening());
    services.pop();
    fixture.wait_until("dnsmasq has exited", || !is_listening());
}

#[test]
fn boots_installer_from_grub() {
    let fixture = create_fixture(&format_site("fcos"));
    // This GRUB is older than 2.12, and supports only port 80.
    fixture.run_command(
        "echo 'source (http,192.0.2.2)/grub' >ipxe/grub.cfg
        grub-mkimage -O x86_64-efi -p / -o ipxe/snponly.efi efinet tftp http configfile normal linux echo minicmd
        firesteel install cp1",
    );
    let _dhcp = start_services(&fixture, DhcpMode::Exported);
    let _server = fixture.start_process("exec firesteel serve --listen 192.0.2.2:80", "serve.log", "serving ");
    let mut guest = power_on_guest(&fixture, Firmware::Uefi);
    guest.wait_for_console_text("guest: cp1 is up at 192.0.2.11");
    fixture.wait_for_log("served the config");
}
