//! `fetch`, `pin`, `sources` and add-on downloads. Tests that need GnuPG are in `tests/tools/fetch/`.

use std::fs;

use firesteel::site::Sha256;

use crate::support::mirror_server::{DISK_FILE_NAME, FLATCAR_PATH, MirrorServer, SINGLE_MACHINE_SITE};
use crate::support::{Site, assert_contains, assert_not_contains};
use crate::versions::{assert_sources_contain, create_site};

/// Publishes `version` as the newest patch of its release, with digests.
fn publish_kubernetes(mirror: &MirrorServer, version: &str) {
    let (release, _) = version.rsplit_once('.').unwrap();
    let version_path = format!("dl.k8s.io/release/stable-{release}.txt");
    mirror.put_file(&version_path, format!("v{version}\n"));
    for program in ["kubelet", "kubectl"] {
        let path = format!("dl.k8s.io/release/v{version}/bin/linux/amd64/{program}.sha256");
        mirror.put_file(&path, Sha256::from_contents(&path).to_string());
    }
}

#[test]
fn resumes_download_of_locked_image_and_verifies_digest() {
    let site = Site::from_text(SINGLE_MACHINE_SITE);
    let mirror = MirrorServer::start_server();
    let image = "image".repeat(40_000);
    let path = format!("{FLATCAR_PATH}/4593.2.5/{DISK_FILE_NAME}");
    let digest = Sha256::from_contents(&image);
    let lock = format!("format: 1\nos: {{flatcar: 4593.2.5}}\ndigests: {{'https://{path}': '{digest}'}}\n");
    site.write_file("firesteel.lock", lock);

    mirror.put_file(&path, "corrupt");
    let stderr = mirror.expect_failure(&site, "fetch --only vm");
    assert_contains(&stderr, &format!("expected sha256:{digest}"));

    mirror.put_file(&path, image.clone());
    mirror.lock_state().truncation_offset = Some(100_000);
    assert_contains(&mirror.expect_failure(&site, "fetch --only vm"), "cannot download");

    mirror.lock_state().truncation_offset = None;
    let cached_path = mirror.expect_success(&site, "fetch --only vm");
    assert!(fs::read_to_string(cached_path).unwrap() == image);
    assert_eq!(mirror.take_disk_offsets(), [0, 0, 100_000, 100_000]);
}

#[test]
fn rejects_non_numeric_os_version() {
    let mirror = MirrorServer::start_server();
    let version_path = format!("{FLATCAR_PATH}/current/version.txt");
    mirror.put_file(&version_path, "FLATCAR_VERSION=../../x");
    let stderr = mirror.expect_failure(&Site::from_text(SINGLE_MACHINE_SITE), "fetch");
    assert_contains(&stderr, "`../../x` is not a version of flatcar");
}

#[test]
fn downloads_addon_from_mirror_then_origin() {
    let origin = MirrorServer::start_server();
    let mirror = MirrorServer::start_server();
    let manifest = "{apiVersion: v1, kind: Namespace, metadata: {name: from-url}}";
    let url = format!("{}/{{{{secrets.token}}}}/app.yaml", origin.url);
    let digest = Sha256::from_contents(manifest);
    let site = create_site(&format!("addons: [{{url: '{url}', sha256: '{digest}'}}]"));
    site.write_file("secrets.yaml", "user: {token: s3cret-value}");
    let run_addons = || {
        let mut command = site.build_command("addons --verbose");
        command.env_clear().env("FIRESTEEL_MIRROR", &mirror.url);
        command.output().unwrap()
    };
    let mirrored_path = format!("{}/s3cret-value/app.yaml", origin.url.trim_prefix("http://"));
    mirror.put_file(&mirrored_path, manifest);
    assert_contains(&String::from_utf8(run_addons().stdout).unwrap(), manifest);
    assert_eq!(origin.lock_state().requests, []);

    mirror.put_file(&mirrored_path, "corrupt");
    let stderr = String::from_utf8(run_addons().stderr).unwrap();
    assert_contains(&stderr, "has the wrong digest");
    assert_not_contains(&stderr, "s3cret");

    mirror.lock_state().files.clear();
    origin.put_file("s3cret-value/app.yaml", manifest);
    assert_contains(&String::from_utf8(run_addons().stdout).unwrap(), manifest);
}

#[test]
fn pins_published_digests_of_unknown_versions() {
    let site = Site::from_text(&SINGLE_MACHINE_SITE.replace("1.35.8", "1.35.99, etcd: {version: 3.6.99}"));
    let mirror = MirrorServer::start_server();
    assert_contains(&site.expect_build_failure(), "firesteel pin");
    let [kubelet, kubectl, etcd, other] =
        ["kubelet", "kubectl", "etcd", "other"].map(|text| Sha256::from_contents(text).to_string());
    mirror.put_file("dl.k8s.io/release/v1.35.99/bin/linux/amd64/kubelet.sha256", &*kubelet);
    mirror.put_file("dl.k8s.io/release/v1.35.99/bin/linux/amd64/kubectl.sha256", &*kubectl);
    let checksums_path = "github.com/etcd-io/etcd/releases/download/v3.6.99/SHA256SUMS";
    mirror.put_file(checksums_path, "<html>Not found</html>");
    assert_contains(&mirror.expect_failure(&site, "pin"), "has no SHA-256 of");
    assert!(!site.get_path("firesteel.lock").exists());

    let checksums = format!("{other}  etcd-v3.6.99-linux-arm64.tar.gz\n{etcd}  etcd-v3.6.99-linux-amd64.tar.gz\n");
    mirror.put_file(checksums_path, checksums);
    assert_eq!(mirror.expect_success(&site, "pin").lines().count(), 3);
    site.expect_success("build");
    let sources = site.expect_success("sources --format json");
    for digest in [kubelet, kubectl, etcd] {
        assert_contains(&sources, &digest);
    }
    assert_eq!(mirror.expect_success(&site, "pin"), "");
}

#[test]
fn pins_newest_patch_of_any_release() {
    for (release, version) in [
        ("1.36", "1.36.99"),
        ("1.38", "1.38.1"),
        ("1.45", "1.45.2"),
        ("1.33", "1.33.13"),
    ] {
        let site = create_site(&format!("kubernetes: {release}"));
        let mirror = MirrorServer::start_server();
        publish_kubernetes(&mirror, version);
        assert_eq!(mirror.expect_success(&site, "pin").lines().count(), 2);
        site.expect_success("build");
        let binary_path = format!("/v{version}/bin/");
        let image = format!("/kube-apiserver:v{version}\n");
        assert_sources_contain(&site, &[&binary_path, &image]);
    }
}

#[test]
fn updates_locked_patch_only_with_flag_and_preserves_etcd() {
    let site = create_site("kubernetes: 1.36, etcd: {version: 3.5.33}");
    let mirror = MirrorServer::start_server();
    publish_kubernetes(&mirror, "1.36.90");
    mirror.expect_success(&site, "pin");
    site.edit_site(", etcd: {version: 3.5.33}", "");
    for (published, arguments, expected) in [
        ("1.36.91", "pin", "1.36.90"),
        ("1.36.91", "pin --update", "1.36.91"),
        ("1.36.90", "pin --update", "1.36.91"),
    ] {
        publish_kubernetes(&mirror, published);
        mirror.expect_success(&site, arguments);
        assert_sources_contain(&site, &[&format!("/v{expected}/bin/"), "/etcd-v3.5.33-"]);
    }
    assert_not_contains(&site.read_file("firesteel.lock"), "1.36.90");
}

#[test]
fn validates_version_file_and_uses_known_patch_if_missing() {
    let site = create_site("kubernetes: 1.36");
    let mirror = MirrorServer::start_server();
    mirror.put_file("dl.k8s.io/release/stable-1.36.txt", "v1.37.4");
    let stderr = mirror.expect_failure(&site, "pin");
    assert_contains(&stderr, "does not name a patch of Kubernetes 1.36");
    assert!(!site.get_path("firesteel.lock").exists());

    mirror.lock_state().files.clear();
    mirror.expect_success(&site, "pin");
    assert_contains(&site.read_file("firesteel.lock"), "1.36.8");
}

#[test]
fn lists_sources_of_compiled_configs_without_secrets() {
    let digest = Sha256::from_contents("");
    let cluster =
        format!("cni: flannel\naddons: [app.yaml, {{url: 'https://example.org/cni.yaml', sha256: '{digest}'}}]");
    let storage =
        "storage: {files: [{path: /etc/tool, contents: {source: 'https://example.org/tool?key={{secrets.key}}'}}]}";
    let site = Site::create_lab(&cluster, "", storage);
    site.write_file("secrets.yaml", "user: {key: s3cret-value}");
    site.write_file(
        "app.yaml",
        "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{name: a, image: 'example.org/app:1'}]}}",
    );
    let urls = site.expect_success("sources urls");
    for expected in [
        "/amd64/kubelet\n",
        "/amd64/kubectl\n",
        "linux-amd64.tar.gz\n",
        ".tgz\n",
        "/cni.yaml\n",
        "/tool?key=",
    ] {
        assert_contains(&urls, expected);
    }
    let images = site.expect_success("sources images");
    for expected in [
        "/pause:",
        "/kube-apiserver:",
        "/kube-proxy:",
        "/coredns:",
        "/flannel:",
        "/flannel-cni-plugin:",
        "/app:1",
    ] {
        assert_contains(&images, expected);
    }
    assert_not_contains(&images, "keepalived");
    assert_not_contains(&urls, "s3cret");
    assert_eq!(site.expect_success("sources"), urls + &images);
}
