//! A prepared site in which an example can reach no system program, no other directory and no host but loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs, thread};

use crate::support::push_fixture::install_machines;
use crate::support::{LAB_SITE, Site};

/// The value of `{{secrets.token}}`, and the password of the mirror.
pub const USER_SECRET: &str = "Xylophone7";

const SSH_PUBLIC_KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA test";

/// The only real programs on the `PATH`, in addition to `firesteel`.
const COREUTILS: [&str; 13] = [
    "base64",
    "bash",
    "cat",
    "cut",
    "ls",
    "readlink",
    "sh",
    "sha256sum",
    "stat",
    "timeout",
    "touch",
    "tr",
    "wc",
];

/// The name and the shell script of each stub. A program at the end of a pipe prints its input.
const STUBS: [(&str, &str); 10] = [
    ("butane", r#"echo '{"ignition": {"version": "3.3.0"}}'"#),
    ("git", r#"echo "$@""#),
    ("grep", "cat"),
    ("kubectl", "cat"),
    ("virsh", "cat"),
    ("wget", "cat"),
    ("qemu-system-x86_64", r#"echo "$@""#),
    ("qemu-system-aarch64", r#"echo "$@""#),
    (
        "qemu-img",
        r#"case $1 in
        info) echo "{\"filename\": \"${!#}\", \"format\": \"raw\", \"virtual-size\": 512}" ;;
        create) touch "${@: -2:1}" ;;
        convert) touch "${!#}" ;;
        esac"#,
    ),
    ("ssh-keygen", r#"touch "${!#}"; cat "$HOME/id.pub""#),
];

/// A mirror that responds to every request with status 404.
static MIRROR_ADDRESS: LazyLock<SocketAddr> = LazyLock::new(|| {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut header_lines = BufReader::new(&stream).lines().map_while(Result::ok);
            header_lines.find(String::is_empty);
            let _ = stream.write_all(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
        }
    });
    address
});

/// Returns a site in the state that `example` assumes.
pub fn prepare_site(example: &str) -> Site {
    let site = Site::create_empty();
    install_programs(&site);
    if example.contains("firesteel init") {
        return site;
    }
    write_site(&site);
    if example.contains("firesteel secrets import") {
        write_pki_directory(&site);
    } else if example.contains("firesteel install") {
        // `--wipe` connects to the etcd members of the site, so this site has none.
        site.edit_site("name: lab\n", "name: lab\n  endpoint: 192.0.2.11\n");
        let text = site.read_file("site.yaml");
        let controller = text.find("  - name: cp1").unwrap()..text.find("  - name: w1").unwrap();
        site.edit_site(&text[controller], "");
    } else if example.contains("firesteel vm") {
        site.write_file("os.img", "");
        site.write_file(
            ".firesteel/vm/site.yaml/machines/cp1/console.log",
            "Ignition finished\n",
        );
        let output = build_shell_command(&site, "firesteel vm qemu w1 --image os.img --print")
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    } else if !example.contains("firesteel build") && !example.contains("firesteel pin") {
        install_machines(&site);
    }
    if example.contains("firesteel secrets rename") {
        site.edit_site("name: lab", "name: renamed");
    }
    site
}

/// Writes the lab example, with a user secret and with the settings that `check --strict` and `install` require.
fn write_site(site: &Site) {
    site.write_file("site.yaml", LAB_SITE);
    site.edit_site(
        "name: lab\n",
        "name: lab\n  registries: {docker.io: {username: me, password: '{{secrets.token}}'}}\n",
    );
    site.edit_site(
        "defaults:\n",
        &format!("defaults:\n  ssh_keys: [{SSH_PUBLIC_KEY}]\n  install_disk: /dev/disk/by-id/test-disk\n  waive: [end-of-life]\n"),
    );
    site.write_file("outside/main/site.yaml", site.read_file("site.yaml"));
    site.write_file("secrets.yaml", format!("user: {{token: {USER_SECRET}}}\n"))
        .set_mode("secrets.yaml", 0o600);
}

fn write_pki_directory(site: &Site) {
    let key = rcgen::KeyPair::generate().unwrap();
    let mut params = rcgen::CertificateParams::default();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    site.write_file("pki/ca.crt", params.self_signed(&key).unwrap().pem());
    site.write_file("pki/ca.key", key.serialize_pem());
}

fn install_programs(site: &Site) {
    fs::create_dir(site.get_path("bin")).unwrap();
    symlink(env!("CARGO_BIN_EXE_firesteel"), site.get_path("bin/firesteel")).unwrap();
    site.write_file("bin/ssh", include_str!("../../support/ssh_stub.sh"))
        .set_mode("bin/ssh", 0o755);
    for name in COREUTILS {
        symlink(find_program(name), site.get_path(&format!("bin/{name}"))).unwrap();
    }
    for (name, script) in STUBS {
        let path = format!("bin/{name}");
        site.write_file(&path, format!("#!/bin/bash\n{script}\n"))
            .set_mode(&path, 0o755);
    }
    site.write_file("id.pub", SSH_PUBLIC_KEY);
}

fn find_program(name: &str) -> PathBuf {
    let search_path = env::var_os("PATH").unwrap();
    let mut candidates = env::split_paths(&search_path).map(|directory| directory.join(name));
    candidates
        .find(|path| path.is_file())
        .unwrap_or_else(|| panic!("{name} is not on the PATH"))
}

/// Returns bash with `script`, in an environment that contains only the sandbox's settings.
pub fn build_shell_command(site: &Site, script: &str) -> Command {
    let mut command = Command::new(site.get_path("bin/bash"));
    command
        .args(["-e", "-o", "pipefail", "-c", script])
        .current_dir(site.get_path(""))
        .stdin(Stdio::null())
        .env_clear()
        .env("HOME", site.get_path(""))
        .env("PATH", site.get_path("bin"))
        .env(
            "FIRESTEEL_MIRROR",
            format!("http://me:{USER_SECRET}@{}", *MIRROR_ADDRESS),
        );
    command
}

/// Rewrites the paths and the listen address in `step`, so that `step` stays inside `site` and on loopback.
pub fn confine_step(site: &Site, step: &str) -> String {
    let mut words = Vec::new();
    let mut previous_word = "";
    for word in step.split(' ') {
        let outside_path = word.strip_prefix('/').or(word.strip_prefix("../"));
        let is_machine_path = step.starts_with("firesteel show ");
        if let Some(path) = outside_path
            && !is_machine_path
        {
            let path = format!("outside/{path}");
            fs::create_dir_all(site.get_path(&path).parent().unwrap()).unwrap();
            words.push(path);
        } else if previous_word == "--listen" && word.parse::<SocketAddr>().is_ok() {
            words.push("127.0.0.1:0".into());
        } else if word == "libvirt" {
            // For root, the default directory is under /var/lib.
            words.push("libvirt --dir libvirt --image os.img".into());
        } else {
            words.push(word.into());
        }
        previous_word = word;
    }
    words.join(" ")
}
