//! Downloads into the image cache, and their entries in the lock.

use std::collections::HashMap;
use std::fs;

use firesteel::site::Sha256;

use super::fixture::{FCOS_STREAM_PATH, FLATCAR_VERSION, ImageFixture, get_disk_path};
use crate::support::mirror_server::{DISK_FILE_NAME, FLATCAR_PATH};
use crate::support::{assert_contains, assert_not_contains};

#[test]
fn resumes_interrupted_download() {
    for ignores_ranges in [false, true] {
        let (fixture, image) = ImageFixture::create_with_flatcar();
        let mirror = &fixture.mirror;
        mirror.lock_state().truncation_offset = Some(100_000);
        assert_contains(&fixture.expect_failure("fetch --only vm"), "cannot download");
        assert_eq!(fixture.list_cached_files(), format!("{DISK_FILE_NAME}.part\n"));
        assert_eq!(mirror.take_disk_offsets(), [0, 100_000]);

        mirror.lock_state().truncation_offset = None;
        mirror.lock_state().ignores_ranges = ignores_ranges;
        assert!(fixture.fetch_disk() == image);
        assert_eq!(mirror.take_disk_offsets(), [100_000]);
    }
}

#[test]
fn discards_download_that_fails_verification() {
    let (fixture, _) = ImageFixture::create_with_flatcar();
    fixture.mirror.put_file(&get_disk_path(), "other contents");
    assert_contains(
        &fixture.expect_failure("fetch --only vm"),
        "does not match its signature",
    );
    assert_eq!(fixture.list_cached_files(), "");
    assert!(!fixture.has_lock());
}

#[test]
fn restarts_download_if_partial_file_is_corrupt() {
    for length in [10, 1_000_000] {
        let (fixture, image) = ImageFixture::create_with_flatcar();
        let partial_path = format!(".cache/firesteel/flatcar/amd64/{FLATCAR_VERSION}/{DISK_FILE_NAME}.part");
        fixture.site.write_file(&partial_path, "x".repeat(length));
        assert!(fixture.fetch_disk() == image);
        assert_eq!(fixture.mirror.take_disk_offsets(), [length, 0]);
    }
}

#[test]
fn locks_version_and_digest_until_update() {
    let (fixture, image) = ImageFixture::create_with_flatcar();
    let ImageFixture { site, mirror, signer } = &fixture;
    let sha256 = Sha256::from_contents(image).to_string();
    let disk_path = get_disk_path();
    let paths = fixture.expect_success("fetch");
    assert_eq!(paths.lines().count(), 5);
    site.expect_success("build");
    assert_contains(&site.read_file("firesteel.lock"), &sha256);
    assert_contains(&site.expect_success("sources urls"), &format!("https://{disk_path}\n"));

    fixture.publish_flatcar("4593.2.6");
    mirror.lock_state().requests.clear();
    assert_eq!(fixture.expect_success("fetch"), paths);
    assert_eq!(mirror.lock_state().requests, []);

    // A valid signature does not override a locked digest.
    fixture.remove_cache();
    mirror.put_file(&disk_path, "replaced");
    mirror.put_file(&format!("{disk_path}.sig"), signer.sign_bytes(b"replaced"));
    assert_contains(&fixture.expect_failure("fetch"), &format!("expected sha256:{sha256}"));

    assert_contains(&fixture.expect_success("fetch --update"), "/4593.2.6/");
    assert_not_contains(&site.read_file("firesteel.lock"), FLATCAR_VERSION);
}

#[test]
fn decompresses_fcos_disk_and_fetches_locked_release_without_stream() {
    let fixture = ImageFixture::create_for_os("fcos");
    fixture.publish_fcos("44.1.3.0");
    let fetch_contents = |arguments| -> Vec<String> {
        let paths = fixture.expect_success(arguments);
        paths.lines().map(|path| fs::read_to_string(path).unwrap()).collect()
    };
    assert_eq!(fetch_contents("fetch --only vm"), ["qcow2"]);
    fixture.mirror.put_file(FCOS_STREAM_PATH, "{}");
    assert_eq!(fetch_contents("fetch --only boot"), ["kernel", "initramfs", "rootfs"]);
}

#[test]
fn replaces_corrupt_file_in_cache() {
    for (os, has_lock) in [("flatcar", true), ("flatcar", false), ("fcos", true), ("fcos", false)] {
        let fixture = ImageFixture::create_for_os(os);
        fixture.publish_flatcar(FLATCAR_VERSION);
        fixture.publish_fcos("44.1.3.0");
        let paths = fixture.expect_success("fetch");
        let read_files = || -> Vec<_> { paths.lines().map(|path| fs::read(path).unwrap()).collect() };
        let expected = read_files();
        for (path, contents) in paths.lines().zip(&expected) {
            fs::write(path, vec![0; contents.len()]).unwrap();
        }
        if !has_lock {
            fixture.remove_lock();
        }
        assert_eq!(fixture.expect_success("fetch"), paths);
        assert!(read_files() == expected, "os: {os}, has_lock: {has_lock}");
    }
}

#[test]
fn verifies_cached_image_for_second_site_without_download() {
    let (fixture, _) = ImageFixture::create_with_flatcar();
    let path = fixture.expect_success("fetch --only vm");
    fixture.remove_lock();
    assert_eq!(fixture.expect_success("fetch --only vm"), path);
    assert_eq!(fixture.mirror.take_disk_offsets(), [0]);
}

#[test]
fn retries_server_errors_up_to_a_limit() {
    let (fixture, image) = ImageFixture::create_with_flatcar();
    fixture.mirror.lock_state().error_statuses = HashMap::from([
        (format!("/{FLATCAR_PATH}/current/version.txt"), vec![500]),
        (format!("/{}", get_disk_path()), vec![429, 503, 503, 503, 503, 502]),
    ]);
    assert_contains(&fixture.expect_failure("fetch --only vm"), "503");
    assert_eq!(fixture.mirror.take_disk_offsets().len(), 5);
    assert!(fixture.fetch_disk() == image);
    assert_eq!(fixture.mirror.take_disk_offsets().len(), 2);
}

#[test]
fn uses_proxy_environment_variable() {
    let (fixture, _) = ImageFixture::create_with_flatcar();
    let mirror = &fixture.mirror;
    let mut command = mirror.build_command(&fixture.site, "fetch --only vm");
    command.env("http_proxy", &mirror.url).assert().code(0);
    // Only a request to a proxy has an absolute URL as its target.
    let (target, _) = &mirror.lock_state().requests[0];
    assert_contains(target, &mirror.url);
}
