//! The LAN, DHCP servers, images and guest of a network boot.

use crate::boot_fixture::{BootFixture, ChildGuard, FCOS_VERSION, FLATCAR_VERSION, SERVER_ADDRESS};
use crate::harness::{Guest, guest};

pub const GUEST_MAC: &str = "52:54:00:ab:cd:11";

const LAN_SETUP_SCRIPT: &str = "
ip link add lan type bridge
ip address add 192.0.2.2/24 dev lan
ip address add 2001:db8::2/64 dev lan nodad
ip tuntap add tap0 mode tap
ip link set tap0 master lan up
ip link set lan up";

#[derive(Clone, Copy)]
pub enum Firmware {
    Bios,
    Uefi,
}

#[derive(Clone, Copy)]
pub enum DhcpMode {
    /// dnsmasq runs with the config from `export dnsmasq`.
    Exported,
    /// `serve --proxy-dhcp`, with a separate DHCP server that leases the guest an address other than the site's.
    Proxied,
}

pub fn format_site(os: &str) -> String {
    format!(
        "
cluster: {{name: rack, kubernetes: 1.34.3}}
defaults:
  os: {os}
  install_disk: /dev/disk/by-id/virtio-target
  kernel_arguments: {{should_exist: [console=ttyS0, quiet, mitigations=off, no_timer_check]}}
machines:
  - {{name: cp1, roles: [controller, etcd], mac: '{GUEST_MAC}', address: 192.0.2.11/24}}
"
    )
}

/// Creates a fixture whose image cache has the Debian guest and the stub installers, under the real images' names.
pub fn create_fixture(site: &str) -> BootFixture {
    let fixture = BootFixture::create_with_network(site, LAN_SETUP_SCRIPT);
    fixture.run_command(&format!(
        "umask 022
        chmod 755 .
        mkdir ipxe
        cp /usr/lib/ipxe/snponly.efi ipxe
        # An emulated download through the ROM's UNDI driver takes minutes, so this is the build with native drivers.
        cp /usr/lib/ipxe/ipxe.pxe ipxe/undionly.kpxe
        truncate -s 128M target.img
        truncate -s 16M other.img
        mkdir -p overlay/usr/bin assets/flatcar/amd64/{FLATCAR_VERSION} assets/fcos/amd64/{FCOS_VERSION}
        cp '{}'/testbed/boot/* overlay/usr/bin
        {{ find overlay | cpio --quiet -o -H newc; cat '{}'; }} >initramfs
        cp '{}' kernel
        echo 'the payload' >payload
        flatcar=assets/flatcar/amd64/{FLATCAR_VERSION}/flatcar_production
        fcos=assets/fcos/amd64/{FCOS_VERSION}/fedora-coreos-{FCOS_VERSION}-live
        for name in ${{flatcar}}_pxe.vmlinuz $fcos-kernel.x86_64; do ln kernel $name; done
        for name in ${{flatcar}}_pxe_image.cpio.gz $fcos-initramfs.x86_64.img; do ln initramfs $name; done
        ln payload $fcos-rootfs.x86_64.img
        truncate -s 32M oem.img
        mkfs.btrfs --quiet --mixed --label OEM oem.img
        bzip2 <oem.img | tee ${{flatcar}}_image.bin.bz2 | sha256sum >signature
        ln signature ${{flatcar}}_image.bin.bz2.sig",
        env!("CARGO_MANIFEST_DIR"),
        guest::get_initramfs_path().display(),
        guest::get_kernel_path().display(),
    ));
    fixture
}

/// Starts the DHCP server and `firesteel serve`, and returns them in that order.
pub fn start_services(fixture: &BootFixture, dhcp_mode: DhcpMode) -> Vec<ChildGuard> {
    // Without a router advertisement, each start of iPXE waits 15 s for one.
    let dnsmasq = "exec dnsmasq --no-daemon --port=0 --leasefile-ro --no-ping --dhcp-range=2001:db8::,ra-only";
    let (dhcp_script, serve_options) = match dhcp_mode {
        DhcpMode::Exported => {
            let export = format!("firesteel export dnsmasq --server {SERVER_ADDRESS} --ipxe ipxe");
            (format!("{export} >boot.conf; {dnsmasq} -C boot.conf"), "")
        }
        // Runs in a separate network namespace, like another machine on the LAN.
        DhcpMode::Proxied => {
            let script = format!(
                "exec 3</proc/self/ns/net; exec unshare --net sh -ec '
                nsenter --net=/proc/self/fd/3 sh -ec \"ip link add dhcp type veth peer eth0 netns $$
                  ip link set dhcp master lan up\"
                ip address add 192.0.2.1/24 dev eth0; ip address add 2001:db8::1/64 dev eth0 nodad; ip link set eth0 up
                {dnsmasq} -C /dev/null --dhcp-range=192.0.2.100,192.0.2.199'"
            );
            (script, "--proxy-dhcp --ipxe ipxe")
        }
    };
    let dhcp_server = fixture.start_process(&dhcp_script, "dhcp.log", "started, version");
    vec![dhcp_server, fixture.start_server(serve_options)]
}

pub fn power_on_guest(fixture: &BootFixture, firmware: Firmware) -> Guest {
    let mut qemu = fixture.create_command("qemu-system-x86_64");
    let nic = format!("virtio-net-pci,netdev=lan,mac={GUEST_MAC},romfile=,bootindex=1");
    qemu.args(["-no-reboot", "-machine", "graphics=off"]);
    qemu.args(["-netdev", "tap,id=lan,ifname=tap0,script=no,downscript=no"]);
    qemu.args(["-device", &nic]);
    qemu.args(["-drive", "file=target.img,format=raw,if=none,id=target,cache=unsafe"]);
    qemu.args(["-device", "virtio-blk-pci,drive=target,serial=target,bootindex=2"]);
    qemu.args(["-drive", "file=other.img,format=raw,if=none,id=other,cache=unsafe"]);
    qemu.args(["-device", "virtio-blk-pci,drive=other,serial=other"]);
    qemu.args(["-smbios", "type=1,serial=<not \"set\" & odd>"]);
    match firmware {
        // QEMU's only PXE ROM is iPXE, which would skip TFTP. With another user class, it is treated as any NIC's ROM.
        Firmware::Bios => {
            qemu.args(["-kernel", "/usr/lib/ipxe/ipxe.lkrn"]);
            qemu.args(["-append", "set user-class ROM && autoboot"]);
        }
        Firmware::Uefi => {
            let code_drive = "if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/OVMF_CODE_4M.fd";
            let variables_drive = "if=pflash,format=raw,snapshot=on,file=/usr/share/OVMF/OVMF_VARS_4M.fd";
            qemu.args(["-fw_cfg", "name=opt/org.tianocore/IPv6PXESupport,string=n"]);
            qemu.args(["-drive", code_drive, "-drive", variables_drive]);
        }
    }
    Guest::start_qemu(qemu)
}
