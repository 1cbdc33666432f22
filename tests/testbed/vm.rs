//! The `vm` commands, under emulation. The testbed's LAN, which has no uplink, is the VM host and its whole network.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};

use anyhow::Result;

use crate::harness::{Testbed, ensure_contains_all, guest, wait_until};
use crate::support::{assert_contains, assert_not_contains};

/// An unprivileged user, with no access to /dev/kvm.
const USER_ID: u32 = 65534;
const OTHER_USER_ID: u32 = 1;

/// The machine on which a user runs the `vm` commands.
struct VmHost {
    testbed: Testbed,
}

impl VmHost {
    /// Creates a home directory with the starter site and the firesteel binary.
    fn create_with_starter_site() -> Self {
        let testbed = Testbed::create_empty();
        let home = testbed.write_file("my vms, 100%/.profile", "").with_file_name("");
        fs::copy(env!("CARGO_BIN_EXE_firesteel"), home.join("firesteel")).unwrap();
        chown(&home, Some(USER_ID), Some(USER_ID)).unwrap();
        for directory in home.ancestors().take(4) {
            fs::set_permissions(directory, fs::Permissions::from_mode(0o755)).unwrap();
        }
        testbed.serve_file("hello", "downloaded");
        let vm_host = Self { testbed };
        vm_host.run_script("firesteel init && sed -i 's/^  name: .*/  name: lab/' site.yaml");
        vm_host
    }

    /// Returns a script that runs `script` as `user_id` in the home directory, with the guest's disk image in `$image`.
    fn wrap_script_for_user(user_id: u32, script: &str) -> String {
        let image = guest::get_disk_image_path();
        let quoted_script = script.replace('\'', r"'\''");
        format!(
            "cd my*/ && HOME=$PWD PATH=$PWD:$PATH image={} \
             setpriv --reuid {user_id} --regid {user_id} --clear-groups bash -eo pipefail -c '{quoted_script}'",
            image.display()
        )
    }

    fn try_run_script(&self, script: &str) -> Result<String> {
        self.testbed
            .try_run_on_lan(&Self::wrap_script_for_user(USER_ID, script))
    }

    #[track_caller]
    fn run_script(&self, script: &str) -> String {
        self.try_run_script(script).unwrap()
    }

    fn write_site(&self, text: &str) {
        self.testbed.write_file("my vms, 100%/site.yaml", text);
    }

    #[track_caller]
    fn wait_for_output(&self, script: &str, expected: &str) {
        wait_until(&format!("`{script}` prints {expected:?}"), || {
            ensure_contains_all(&self.try_run_script(script)?, &[expected])
        });
    }

    /// Counts the QEMU processes in the VM host's network namespace.
    fn count_qemu_processes(&self) -> usize {
        self.testbed
            .run_on_lan("pgrep --ns $$ --nslist net --runstates R,S,D --count qemu-system || true")
            .parse()
            .unwrap()
    }
}

#[test]
fn boots_machine_with_documented_pipeline() {
    let manual = include_str!("../../docs/vms.md");
    let (_, text_after_fetch) = manual.split_once("image=$(firesteel fetch --only vm)\n").unwrap();
    let (pipeline, _) = text_after_fetch.split_once("```").unwrap();
    let vm_host = VmHost::create_with_starter_site();
    vm_host.run_script(
        "ssh-keygen -q -t ed25519 -N '' -f key && sed -i '/^  # ssh_keys/c\\  ssh_keys: [{file: key.pub}]' site.yaml",
    );
    vm_host
        .testbed
        .spawn_on_lan("pipeline", &VmHost::wrap_script_for_user(USER_ID, pipeline));
    vm_host.wait_for_output("cat console.log", "guest: cp1 is up at 192.0.2.11");
    let ssh = "ssh -F none -i key -o UserKnownHostsFile=/dev/null -o StrictHostKeyChecking=no -p 2222 core@127.0.0.1";
    vm_host.wait_for_output(&format!("{ssh} curl -s lan.test/hello"), "downloaded");
}

#[test]
fn boots_machine_behind_its_gateway_with_vm_qemu() {
    let vm_host = VmHost::create_with_starter_site();
    vm_host.testbed.spawn_on_lan(
        "qemu",
        &VmHost::wrap_script_for_user(USER_ID, "firesteel vm qemu cp1 --image $image --cpus 1"),
    );
    vm_host.wait_for_output("firesteel vm console cp1", "guest: cp1 is up at 192.0.2.11");
    vm_host.wait_for_output("firesteel vm ssh cp1 curl -s lan.test/hello", "downloaded");
    assert_contains(
        &vm_host.run_script("firesteel vm ssh cp1 ip route get 198.18.0.1"),
        "via 192.0.2.1 ",
    );
    vm_host.run_script("firesteel vm down");
    assert_eq!(vm_host.count_qemu_processes(), 0);
}

/// Two subnets, both network managers, a DHCP reservation, a bond, a VLAN, and DNS servers that do not exist.
const RACKS_SITE: &str = "
cluster: {name: racks, cni: flannel}
machines:
  - name: cp1
    roles: [controller, etcd]
    mac: 52:54:00:00:00:11
    address: 192.0.2.11/24
    network: {gateway: 192.0.2.1, dns: [192.0.2.53], dhcp: true}
  - name: w1
    roles: [worker]
    os: fcos
    address: 198.51.100.21/24
    network:
      gateway: 198.51.100.1
      dns: [203.0.113.53]
      interface: nodes
      interfaces:
        eno1: {}
        eno2: {}
        bond0: {bond: {members: [eno1, eno2], mode: 802.3ad}, address: 192.168.7.21/24}
        nodes: {vlan: {id: 10, link: bond0}}
";

#[test]
fn runs_isolated_site_as_unprivileged_user_with_vm_up() {
    let vm_host = VmHost::create_with_starter_site();
    vm_host.write_site(RACKS_SITE);
    // A real machine in one of the site's subnets, which the VM host can reach.
    vm_host.testbed.run_on_lan("ip address add 192.0.2.99/32 dev lan");
    assert_eq!(vm_host.run_script("curl -s 192.0.2.99/hello"), "downloaded");
    let list_external_listeners = || {
        vm_host
            .testbed
            .run_on_lan("ss -Hltn | awk '$4 !~ /^127.0.0.1:/ { print $4 }' | sort")
    };
    let initial_listeners = list_external_listeners();

    let up_command = "firesteel vm up --image $image --cpus 1 --memory 1024";
    // The VMs keep running if `vm up` crashes, and the next `vm up` adopts them.
    vm_host.run_script(&format!(
        "{up_command} &>up.log & until grep -q booting up.log; do kill -0 $!; sleep 0.1; done; kill -9 $!"
    ));
    assert_contains(
        &vm_host.run_script(&format!("{up_command} --wait ssh")),
        "kubectl --kubeconfig .firesteel/vm/site.yaml/kubeconfig get nodes",
    );
    assert_eq!(vm_host.count_qemu_processes(), 3);
    assert_eq!(list_external_listeners(), initial_listeners);
    assert_contains(&vm_host.run_script("firesteel vm status"), "w1       running");

    for (machine, address) in [("cp1", "198.51.100.21"), ("w1", "192.0.2.11")] {
        let ssh = format!("firesteel vm ssh {machine}");
        assert_eq!(vm_host.run_script(&format!("{ssh} hostname")), machine);
        vm_host.wait_for_output(&format!("{ssh} sudo ping -c1 {address}"), "1 received");
        vm_host.wait_for_output(&format!("{ssh} curl -s lan.test/hello"), "downloaded");
        assert_eq!(
            vm_host.run_script(&format!("{ssh} 'curl -s -m 4 192.0.2.99/hello || echo unreachable'")),
            "unreachable"
        );
    }
    assert_contains(
        &vm_host.run_script("firesteel vm ssh w1 ip -br address show bond0"),
        "192.168.7.21/24",
    );
    vm_host.run_script("test -S .firesteel/vm/site.yaml/lan/0.sock && test ! -e secrets.yaml");
    let socket_is_hidden = "test -r site.yaml && test ! -e .firesteel/vm/site.yaml/lan/0.sock";
    vm_host
        .testbed
        .run_on_lan(&VmHost::wrap_script_for_user(OTHER_USER_ID, socket_is_hidden));

    // The official downloads cannot be reached, so no node becomes Ready.
    vm_host.write_site(&RACKS_SITE.replace("os: fcos", "os: fcos\n    labels: {edited: yes}"));
    let output = vm_host.run_script(&format!("! {up_command} --timeout 15 2>&1"));
    assert_contains(&output, "the disk of w1 was provisioned from an older config");
    assert_not_contains(&output, "the disk of cp1");
    assert_contains(&output, "timed out after 15 s waiting for cp1");
    assert_contains(&output, "guest: w1 is up at");

    vm_host.run_script("firesteel vm ssh cp1 touch kept && firesteel vm down cp1");
    assert_eq!(vm_host.count_qemu_processes(), 2);
    vm_host.run_script(&format!(
        "{up_command} cp1 --wait ssh && firesteel vm ssh cp1 test -e kept"
    ));
    vm_host.wait_for_output("firesteel vm ssh w1 sudo ping -c1 192.0.2.11", "1 received");

    vm_host.write_site("broken: [");
    vm_host.run_script("firesteel vm down");
    assert_eq!(vm_host.count_qemu_processes(), 0);
    vm_host.run_script("ls .firesteel/vm/site.yaml/machines/{cp1,w1}/disk.qcow2 && firesteel vm down --wipe");
    assert_eq!(vm_host.run_script("find . -name '*.qcow2'"), "");
}

#[test]
fn boots_libvirt_domain_on_site_network() {
    let vm_host = VmHost::create_with_starter_site();
    vm_host.testbed.spawn_on_lan(
        "libvirtd",
        "exec unshare --mount sh -ec '
            for directory in /etc /var/lib /var/log /var/cache; do mount -t tmpfs -o mode=755 tmpfs $directory/libvirt; done
            printf \"%s\\n\" \"security_driver = \\\"none\\\"\" \"stdio_handler = \\\"file\\\"\" \"remember_owner = 0\" \\
                \"cgroup_controllers = []\" \"namespaces = []\" >/etc/libvirt/qemu.conf
            echo \"auth_unix_rw = \\\"none\\\"\" >/etc/libvirt/libvirtd.conf
            mount -t sysfs sysfs /sys
            exec libvirtd'",
    );
    let run_virsh = |arguments: &str| {
        vm_host
            .testbed
            .try_run_on_lan(&format!("virsh -c qemu:///system {arguments}"))
    };
    wait_until("libvirtd responds", || run_virsh("version"));

    // A private home directory, as on most systems. The fixture's home directory has a comma, which libvirt rejects.
    vm_host
        .testbed
        .run_on_lan(&format!("install -d -o {USER_ID} -m 700 home"));
    let prepare_domain = |arguments: &str| {
        vm_host.run_script(&format!(
            "HOME=$OLDPWD/home firesteel vm libvirt {arguments} --image $image --emulate --cpus 1"
        ))
    };
    vm_host.run_script("firesteel vm libvirt --network >network.xml");
    assert_contains(
        &prepare_domain("cp1 2>&1 >cp1.xml"),
        "Granted libvirt-qemu search permission on ",
    );
    assert_contains(
        &vm_host.run_script("cat cp1.xml"),
        "/home/.local/share/firesteel/libvirt/lab/cp1/disk.qcow2'",
    );
    assert_not_contains(&prepare_domain("cp1 2>&1"), "search permission");
    vm_host.testbed.run_on_lan(&VmHost::wrap_script_for_user(
        OTHER_USER_ID,
        "test -e ../home && test ! -e ../home/.local",
    ));
    let list_home = "setpriv --reuid libvirt-qemu --regid 1 --clear-groups ls home";
    assert!(vm_host.testbed.try_run_on_lan(list_home).is_err());
    for arguments in [
        "net-create --validate my*/network.xml",
        "define --validate /dev/stdin <my*/cp1.xml",
        "start lab-cp1",
    ] {
        run_virsh(arguments).unwrap();
    }
    let ssh =
        "ssh -F none -i .firesteel/vm/site.yaml/ssh-key -o UserKnownHostsFile=/dev/null -o StrictHostKeyChecking=no";
    vm_host.wait_for_output(
        &format!("{ssh} core@192.0.2.11 'hostname; curl -s lan.test/hello'"),
        "cp1\ndownloaded",
    );
    run_virsh("destroy lab-cp1").unwrap();

    // Debian ranks the arm64 firmware with Secure Boot keys first.
    let site = vm_host.run_script("cat site.yaml");
    vm_host.write_site(&site.replace("  - name: cp1\n", "  - name: cp1\n    arch: arm64\n"));
    prepare_domain("cp1 >arm64.xml");
    vm_host.run_script("sed -i /interface/,/interface/d arm64.xml");
    let command_line = run_virsh("domxml-to-native qemu-argv my*/arm64.xml").unwrap();
    assert_contains(&command_line, "/usr/share/AAVMF/AAVMF_CODE.fd");
}

#[test]
fn reuses_libvirt_disk_in_former_default_directory() {
    let vm_host = VmHost::create_with_starter_site();
    let cluster_name = format!("test{}", std::process::id());
    let former_default = tempfile::Builder::new()
        .prefix(&format!("firesteel-{USER_ID}-{cluster_name}"))
        .rand_bytes(0)
        .tempdir_in("/var/tmp")
        .unwrap();
    let former_directory = former_default.path().display();
    chown(former_default.path(), Some(USER_ID), Some(USER_ID)).unwrap();
    vm_host.testbed.run_on_lan(&format!("install -d -o {USER_ID} home"));
    vm_host.run_script(&format!(
        "sed -i 's/^  name: .*/  name: {cluster_name}/' site.yaml && truncate -s 1M os.img"
    ));
    let prepare_command = "HOME=$OLDPWD/home firesteel vm libvirt cp1 --image os.img 2>&1";
    vm_host.run_script(&format!("{prepare_command} --dir {former_directory}"));
    vm_host.run_script(&format!(
        "cd {former_directory}/cp1 && rm -f owner.json && echo written >disk.qcow2"
    ));

    let output = vm_host.run_script(prepare_command);
    assert_contains(&output, &format!("<source file='{former_directory}/cp1/disk.qcow2'/>"));
    assert_contains(
        &output,
        "a temporary directory from which the host may delete old files",
    );

    let directory = format!("home/.local/share/firesteel/libvirt/{cluster_name}");
    vm_host.run_script(&format!(
        "mkdir -p ../{directory} && mv {former_directory}/cp1 ../{directory}"
    ));
    assert_contains(
        &vm_host.run_script(prepare_command),
        &format!("{directory}/cp1/disk.qcow2'/>"),
    );
    assert_eq!(
        vm_host.run_script(&format!("cat ../{directory}/cp1/disk.qcow2")),
        "written"
    );
}

#[test]
#[ignore = "a control plane under emulation needs two otherwise idle cores"]
fn boots_starter_site_to_ready() {
    let vm_host = VmHost::create_with_starter_site();
    // The testbed's downloads and registry, but with the unwrapped kubelet: a VM has cgroup controllers.
    vm_host.testbed.run_on_lan(
        "sha256=$(sha256sum <$TESTBED/downloads/kubelet | cut -c-64)
         sed \"s|kubelet: .*|kubelet: {url: 'http://lan.test/kubelet', sha256: '$sha256'}|\" $TESTBED/testbed.yaml >testbed.yaml",
    );
    vm_host.run_script("mv site.yaml starter.yaml && echo 'include: [starter.yaml, ../testbed.yaml]' >site.yaml");
    let kubectl_command =
        vm_host.run_script("firesteel vm up --image $image --timeout 850 2>up.log || { cat up.log; false; }");
    eprintln!("{}", vm_host.run_script("cat up.log"));
    assert_contains(&vm_host.run_script(&kubectl_command), "cp1    Ready");
    vm_host.run_script("firesteel vm down");
    assert_eq!(vm_host.count_qemu_processes(), 0);
}
