//! Boot scripts, listen addresses, piped secrets and shutdown.

use super::boot_fixture::{FCOS_VERSION, FLATCAR_VERSION, SERVER_ADDRESS};
use super::client::create_fixture;
use crate::support::assert_contains;
use crate::support::boot_site::{BOOT_SITE, CP1_QUERY, DISKLESS_QUERY, W1_QUERY, decode_files};

#[test]
fn renders_boot_scripts_with_os_arguments() {
    let fixture = create_fixture(BOOT_SITE);
    fixture.run_command("firesteel install --all");
    let _server = fixture.start_server("");
    let flatcar_path = format!("/assets/flatcar/amd64/{FLATCAR_VERSION}/flatcar_production_pxe");
    let flatcar_arguments =
        format!("flatcar.first_boot=1 ignition.config.url=http://{SERVER_ADDRESS}/ignition?{CP1_QUERY}");
    assert_eq!(
        fixture
            .send_http_request(&format!(
                "/ipxe?uuid=0&{CP1_QUERY}&domain=&hostname=&serial=a&b&arch=i386"
            ))
            .1,
        format!(
            "#!ipxe\nkernel http://{SERVER_ADDRESS}{flatcar_path}.vmlinuz initrd=flatcar_production_pxe_image.cpio.gz {flatcar_arguments}\n\
             initrd http://{SERVER_ADDRESS}{flatcar_path}_image.cpio.gz\nboot\n"
        )
    );
    let fcos_url =
        format!("http://{SERVER_ADDRESS}/assets/fcos/arm64/{FCOS_VERSION}/fedora-coreos-{FCOS_VERSION}-live");
    assert_eq!(
        fixture.send_http_request(&format!("/ipxe?{W1_QUERY}&arch=arm64")).1,
        format!(
            "#!ipxe\nkernel {fcos_url}-kernel.aarch64 initrd=main coreos.live.rootfs_url={fcos_url}-rootfs.aarch64.img \
             ignition.firstboot ignition.platform.id=metal ignition.config.url=http://{SERVER_ADDRESS}/ignition?{W1_QUERY}\n\
             initrd --name main {fcos_url}-initramfs.aarch64.img\nboot\n"
        )
    );
    let diskless_arguments = " ip=192.0.2.22::192.0.2.1:255.255.255.0:ram:52-54-00-00-00-22:none console=ttyS0\n";
    assert_contains(
        &fixture.send_http_request(&format!("/ipxe?{DISKLESS_QUERY}")).1,
        diskless_arguments,
    );
    assert!(!fixture.is_live_boot_served(&format!("{W1_QUERY}&arch=x86_64")));
    fixture.wait_for_log("the firmware reports amd64, but the site specifies arm64");

    assert_contains(
        &fixture.send_http_request("/boot.ipxe").1,
        "#!ipxe\nchain --replace ipxe?mac=${mac:hexhyp}&",
    );
    assert_eq!(
        fixture.send_http_request("/boot.ipxe.0"),
        fixture.send_http_request("/boot.ipxe")
    );
    let linux_line = format!(
        "linux '(http,{SERVER_ADDRESS}){flatcar_path}.vmlinuz' '{}'\n",
        flatcar_arguments.replace(' ', "' '")
    );
    for (query, expected) in [
        ("", "/grub?mac=${net_default_mac}"),
        (CP1_QUERY, &linux_line),
        ("mac=02:00:00:00:00:01", "exit"),
    ] {
        let script = fixture.send_http_request(&format!("/grub?{query}")).1;
        assert_contains(&script, expected);
        fixture.write_file("grub.cfg", script);
        fixture.run_command("grub-script-check grub.cfg");
    }
}

#[test]
fn uses_local_address_of_connection_for_ipv4_and_ipv6() {
    let site = "
cluster: {name: rack, kubernetes: 1.34.3, cni: none, pod_cidr: 'fd00:1::/56', service_cidr: 'fd00:2::/112'}
defaults: {install_disk: /dev/disk/by-id/test}
machines:
  - {name: cp1, roles: [controller, etcd], mac: '52:54:00:00:00:11', address: ['2001:db8::11/64', 192.0.2.11/24]}
  - {name: ram, roles: [worker], mac: '52:54:00:00:00:22', address: '2001:db8::22/64', install_disk: none}
";
    let fixture = create_fixture(site);
    fixture.run_command(
        "for host in 2 22; do ip address add 2001:db8::$host/64 dev lo nodad; done; firesteel install --all",
    );
    let server = fixture.start_process("exec firesteel serve --listen [::]:8080", "serve.log", "serving ");
    assert_contains(
        &fixture.send_http_request(&format!("/ipxe?{CP1_QUERY}")).1,
        &format!("=http://{SERVER_ADDRESS}/ignition"),
    );
    assert_eq!(fixture.request_cp1_config("").0, 200);
    assert!(!fixture.is_live_boot_served(DISKLESS_QUERY));
    fixture.wait_for_log("the machine has no IPv4 address from which to reach 192.0.2.2");

    let send_ipv6_request =
        |url: &str| fixture.run_curl("2001:db8::22", &["--insecure", "-H", "Host: other.test", url]);
    let script = send_ipv6_request(&format!("http://[2001:db8::2]:8080/ipxe?{DISKLESS_QUERY}")).1;
    assert_contains(
        &script,
        &format!("=http://[2001:db8::2]:8080/ignition?{DISKLESS_QUERY} ip=[2001:db8::22]:::64:ram:e*:none\n"),
    );
    assert_eq!(
        send_ipv6_request(&format!("https://[2001:db8::2]:8080/config?{DISKLESS_QUERY}")).0,
        200
    );

    drop(server);
    fixture.run_command("firesteel install cp1");
    let _server = fixture.start_server("--advertise 192.0.2.3:80");
    assert_contains(
        &fixture.send_http_request(&format!("/grub?{CP1_QUERY}")).1,
        "linux '(http,192.0.2.3)/assets/",
    );
}

#[test]
fn excludes_loopback_from_diskless_flatcar_ip_argument() {
    let fixture = create_fixture(&BOOT_SITE.replace("    os: fcos\n", ""));
    fixture.run_command("firesteel install ram");
    let _server = fixture.start_server("");
    let script = fixture.send_http_request(&format!("/ipxe?{DISKLESS_QUERY}")).1;
    let argument = script
        .split_whitespace()
        .find(|argument| argument.starts_with("ip="))
        .unwrap();
    assert_eq!(argument, "ip=192.0.2.22::192.0.2.1:255.255.255.0:ram:e*:none");
    // Newer releases of Flatcar parse the argument with this program.
    fixture.run_command(&format!(
        "SYSTEMD_PROC_CMDLINE='{argument}' /usr/lib/systemd/systemd-network-generator --root $PWD"
    ));
    assert_contains(&fixture.run_command("cat run/systemd/network/*"), "[Match]\nName=e*\n");
}

#[test]
fn reuses_piped_secrets_on_reload() {
    let fixture = create_fixture(BOOT_SITE);
    fixture.run_command("firesteel install cp1; mv secrets.yaml vault");
    let _server = fixture.start_server("--secrets - < <(cat vault)");
    fixture.write_file("site.yaml", BOOT_SITE.replace("192.0.2.53", "192.0.2.54"));
    fixture.wait_until("the reload", || {
        decode_files(&fixture.fetch_installer_config(CP1_QUERY)).contains("192.0.2.54")
    });
    assert_eq!(
        fixture.request_cp1_config("").1,
        fixture.run_command("firesteel render cp1 --secrets vault")
    );
    assert!(!fixture.get_path("secrets.yaml").exists());
}

#[test]
fn listens_on_loopback_by_default_and_stops_on_sigterm() {
    let fixture = create_fixture(BOOT_SITE);
    let mut server = fixture.start_process(
        "exec firesteel serve",
        "serve.log",
        "serving rack at http://127.0.0.1:8080/",
    );
    assert_eq!(fixture.run_command("curl -fsS http://127.0.0.1:8080/healthz"), "ok\n");
    fixture.expect_failure(&format!("curl http://{SERVER_ADDRESS}/healthz"), 7);
    assert_contains(
        &fixture.expect_failure("firesteel serve", 1),
        "cannot listen on 127.0.0.1:8080",
    );
    assert_contains(&fixture.expect_failure("firesteel serve --proxy-dhcp", 1), "--listen");
    fixture.run_command(&format!("kill -TERM {}", server.0.id()));
    assert!(server.0.wait().unwrap().success());
    assert_contains(&fixture.read_file("serve.log"), "stopped");
}
