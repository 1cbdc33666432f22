//! A site, and a mirror of signed operating system images.

use std::fs;

use assert_cmd::Command;
use firesteel::site::Sha256;
use serde_json::json;
use sha2::{Digest, Sha512};

use super::gpg::Signer;
use crate::support::Site;
use crate::support::mirror_server::{
    DISK_FILE_NAME, FLATCAR_PATH, MirrorServer, SIGNING_KEY_FILE, SINGLE_MACHINE_SITE,
};

pub const FLATCAR_VERSION: &str = "4593.2.5";
pub const FCOS_STREAM_PATH: &str = "builds.coreos.fedoraproject.org/streams/stable.json";
const FCOS_BUILDS_PATH: &str = "builds.coreos.fedoraproject.org/prod/streams/stable/builds";

pub struct ImageFixture {
    pub site: Site,
    pub mirror: MirrorServer,
    pub signer: Signer,
}

impl ImageFixture {
    /// Creates a site with one machine that runs `os`, and an empty mirror. The site trusts the key of `signer`.
    pub fn create_for_os(os: &str) -> Self {
        let signer = Signer::generate_with_subkey();
        let site = Site::from_text(&format!("{SINGLE_MACHINE_SITE}defaults: {{os: {os}}}"));
        site.write_file(SIGNING_KEY_FILE, signer.export_armored_key());
        Self {
            site,
            mirror: MirrorServer::start_server(),
            signer,
        }
    }

    /// Creates a Flatcar site and publishes [`FLATCAR_VERSION`]. Also returns the contents of the images.
    pub fn create_with_flatcar() -> (Self, Vec<u8>) {
        let fixture = Self::create_for_os("flatcar");
        let image = fixture.publish_flatcar(FLATCAR_VERSION);
        (fixture, image)
    }

    /// Publishes `version` as Flatcar's current release, and returns the contents that all of its images share.
    pub fn publish_flatcar(&self, version: &str) -> Vec<u8> {
        let image = version.repeat(40_000).into_bytes();
        let signature = self.signer.sign_bytes(&image);
        let sha512 = hex::encode(Sha512::digest(&image));
        self.mirror.put_file(
            &format!("{FLATCAR_PATH}/current/version.txt"),
            format!("FLATCAR_BUILD=1\nFLATCAR_VERSION={version}\n"),
        );
        for suffix in ["qemu_image.img", "pxe.vmlinuz", "pxe_image.cpio.gz", "image.bin.bz2"] {
            let name = format!("flatcar_production_{suffix}");
            let path = format!("{FLATCAR_PATH}/{version}/{name}");
            let digests = format!("# SHA512 HASH\n{sha512}  {name}\n");
            self.mirror.put_file(&format!("{path}.DIGESTS"), digests);
            self.mirror.put_file(&format!("{path}.sig"), signature.clone());
            self.mirror.put_file(&path, image.clone());
        }
        image
    }

    /// Publishes `version` as the current release of Fedora CoreOS.
    pub fn publish_fcos(&self, version: &str) {
        let compressed_disk = Command::new("xz").write_stdin("qcow2").unwrap().stdout;
        let publish_image = |suffix: &str, contents: &[u8]| {
            let path = format!("{FCOS_BUILDS_PATH}/{version}/x86_64/fedora-coreos-{version}-{suffix}");
            let signature = self.signer.sign_bytes(contents);
            self.mirror.put_file(&path, contents);
            self.mirror.put_file(&format!("{path}.sig"), signature);
            json!({"location": format!("https://{path}"), "sha256": Sha256::from_contents(contents)})
        };
        let artifacts = json!({
            "qemu": {"formats": {"qcow2.xz": {"disk": publish_image("qemu.x86_64.qcow2.xz", &compressed_disk)}}},
            "metal": {"release": version, "formats": {"pxe": {
                "kernel": publish_image("live-kernel.x86_64", b"kernel"),
                "initramfs": publish_image("live-initramfs.x86_64.img", b"initramfs"),
                "rootfs": publish_image("live-rootfs.x86_64.img", b"rootfs"),
            }}},
        });
        let stream = json!({"architectures": {"x86_64": {"artifacts": artifacts}}});
        self.mirror.put_file(FCOS_STREAM_PATH, stream.to_string());
    }

    #[track_caller]
    pub fn expect_success(&self, arguments: &str) -> String {
        self.mirror.expect_success(&self.site, arguments)
    }

    #[track_caller]
    pub fn expect_failure(&self, arguments: &str) -> String {
        self.mirror.expect_failure(&self.site, arguments)
    }

    /// Fetches the VM disk, and returns its contents.
    #[track_caller]
    pub fn fetch_disk(&self) -> Vec<u8> {
        fs::read(self.expect_success("fetch --only vm")).unwrap()
    }

    /// Returns the names of the files in the image cache, one per line.
    pub fn list_cached_files(&self) -> String {
        let mut command = Command::new("find");
        command.arg(self.site.get_path(".cache"));
        let output = command.args(["-type", "f", "-printf", "%f\n"]).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn has_lock(&self) -> bool {
        self.site.get_path("firesteel.lock").exists()
    }

    pub fn remove_lock(&self) {
        fs::remove_file(self.site.get_path("firesteel.lock")).unwrap();
    }

    pub fn remove_cache(&self) {
        fs::remove_dir_all(self.site.get_path(".cache")).unwrap();
    }
}

/// Returns the mirror path of the VM disk of [`FLATCAR_VERSION`].
pub fn get_disk_path() -> String {
    format!("{FLATCAR_PATH}/{FLATCAR_VERSION}/{DISK_FILE_NAME}")
}
