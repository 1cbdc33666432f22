//! The script with which machines download their programs, run with a private `/var/lib`.

use std::fs;

use assert_cmd::Command;
use firesteel::site::Sha256;

use crate::support::Site;
use crate::support::mirror_server::{MirrorServer, SINGLE_MACHINE_SITE};

/// Contains the characters that must be escaped in curl's config file.
const URL_PATH: &str = r#"download?token="a\b""#;

struct DownloadFixture {
    site: Site,
    server: MirrorServer,
    name: &'static str,
    sha256: Sha256,
}

impl DownloadFixture {
    /// Publishes the download `name`, in which every file contains `program`, and runs the script once.
    fn install_download(name: &'static str) -> Self {
        let site = Site::from_text(SINGLE_MACHINE_SITE);
        let server = MirrorServer::start_server();
        site.write_file("download.sh", site.render_file("cp1", "/etc/firesteel/download.sh"))
            .write_file("var/.keep", "");
        for program in ["etcd", "etcdctl", "etcdutl"] {
            site.write_file(&format!("archive/etcd/{program}"), "program");
        }
        site.write_file("archive/bridge", "program");
        let create_archive = |member| {
            Command::new("tar")
                .arg("-czC")
                .arg(site.get_path("archive"))
                .arg(member)
                .unwrap()
                .stdout
        };
        let download = match name {
            "etcd" => create_archive("etcd"),
            "cni" => create_archive("bridge"),
            _ => b"program".to_vec(),
        };
        let sha256 = Sha256::from_contents(&download);
        server.put_file(URL_PATH, download);
        let fixture = Self {
            site,
            server,
            name,
            sha256,
        };
        assert_eq!(fixture.run_script(), 1);
        fixture
    }

    /// Asserts that the script succeeds, and returns the number of requests that it made.
    fn run_script(&self) -> usize {
        let script = r#"mount --bind var /var/lib && exec bash download.sh "$0""#;
        Command::new("unshare")
            .args(["--mount", "--map-root-user", "sh", "-c", script, self.name])
            .current_dir(self.site.get_path(""))
            .env_clear()
            .env("PATH", env!("PATH"))
            .env("URL", format!("{}/{URL_PATH}", self.server.url))
            .env("SHA256", self.sha256.to_string())
            .env("INTO", self.site.get_path("bin"))
            .assert()
            .success();
        self.server.lock_state().requests.drain(..).count()
    }

    fn write_format_1_stamp(&self) {
        self.site.write_file(
            &format!("var/firesteel/downloads/{}", self.name),
            format!("{}\n", self.sha256),
        );
    }
}

#[test]
fn replaces_corrupt_or_missing_file() {
    for (name, path) in [
        ("kubelet", "bin/kubelet"),
        ("etcd", "bin/etcdctl"),
        ("cni", "bin/bridge"),
        ("50-addon", "bin/50-addon.yaml"),
    ] {
        let fixture = DownloadFixture::install_download(name);
        assert_eq!(fixture.run_script(), 0, "{name}");
        fixture.site.write_file(path, "corrupt");
        assert_eq!(fixture.run_script(), 1, "{name}");
        assert_eq!(fixture.site.read_file(path), "program");
        fs::remove_file(fixture.site.get_path(path)).unwrap();
        assert_eq!(fixture.run_script(), 1, "{name}");
        assert_eq!(fixture.site.read_file(path), "program");
    }
}

#[test]
fn boots_offline_with_format_1_stamp() {
    let kubelet = DownloadFixture::install_download("kubelet");
    kubelet.write_format_1_stamp();
    assert_eq!(kubelet.run_script(), 0);

    let etcd = DownloadFixture::install_download("etcd");
    etcd.write_format_1_stamp();
    let files = std::mem::take(&mut etcd.server.lock_state().files);
    assert_eq!(etcd.run_script(), 1);
    assert_eq!(etcd.site.read_file("bin/etcd"), "program");

    etcd.server.lock_state().files = files;
    assert_eq!([etcd.run_script(), etcd.run_script()], [1, 0]);
}

#[test]
fn boots_offline_with_replaced_cni_plugin() {
    let fixture = DownloadFixture::install_download("cni");
    fixture.site.write_file("bin/bridge", "the pod network's build");
    fixture.server.lock_state().files.clear();
    assert_eq!(fixture.run_script(), 1);
    assert_eq!(fixture.site.read_file("bin/bridge"), "the pod network's build");
}
