//! The signatures that `fetch` and `vm` accept.

use std::fs;

use firesteel::artifacts::signature::{Keyring, verify_signature};
use firesteel::platform::PublisherKey;

use super::fixture::{ImageFixture, get_disk_path};
use super::gpg::Signer;
use crate::support::mirror_server::{DISK_FILE_NAME, SIGNING_KEY_FILE};
use crate::support::{Site, assert_contains, assert_not_contains};

const FLATCAR_KEY_PATH: &str = "www.flatcar.org/security/image-signing-key/Flatcar_Image_Signing_Key.asc";
const FLATCAR_FINGERPRINT: &str = "F88CFEDEFF29A5B4D9523864E25D9AED0593B34A";

fn get_signature_path() -> String {
    get_disk_path() + ".sig"
}

/// Moves the signer's key to `user.asc`, which is trusted only with `--signing-key`.
fn remove_implicit_trust(site: &Site) {
    fs::rename(site.get_path(SIGNING_KEY_FILE), site.get_path("user.asc")).unwrap();
}

#[track_caller]
fn assert_nothing_accepted(fixture: &ImageFixture) {
    assert_not_contains(&fixture.list_cached_files(), &format!("{DISK_FILE_NAME}\n"));
    assert!(!fixture.has_lock());
}

#[test]
fn rejects_image_that_differs_from_signed_one() {
    let (fixture, _) = ImageFixture::create_with_flatcar();
    let signature = fixture.signer.sign_bytes(b"another image");
    fixture.mirror.put_file(&get_signature_path(), signature);
    for arguments in ["fetch --only vm", "vm qemu cp1 --print"] {
        assert_contains(&fixture.expect_failure(arguments), "does not match its signature");
        assert_nothing_accepted(&fixture);
    }
}

#[test]
fn rejects_missing_or_malformed_signature() {
    let (fixture, image) = ImageFixture::create_with_flatcar();
    let signature_path = get_signature_path();
    fixture.mirror.lock_state().files.remove(&format!("/{signature_path}"));
    let stderr = fixture.expect_failure("fetch --only vm");
    assert_contains(&stderr, &format!("{DISK_FILE_NAME}.sig"));

    // A valid signature, but of the message's own contents instead of the image.
    let inline_signature = fixture.signer.run_gpg("--sign", &image[..10]);
    for signature in [b"<html>Not found</html>".to_vec(), inline_signature] {
        fixture.mirror.put_file(&signature_path, signature);
        assert_contains(
            &fixture.expect_failure("fetch --only vm"),
            "gpgv rejected the signature",
        );
    }
    assert_nothing_accepted(&fixture);
}

#[test]
fn rejects_downloaded_key_with_other_fingerprint_until_user_supplies_it() {
    let (fixture, image) = ImageFixture::create_with_flatcar();
    let ImageFixture { site, mirror, signer } = &fixture;
    remove_implicit_trust(site);
    let stderr = fixture.expect_failure("fetch --only vm");
    assert_contains(
        &stderr,
        &format!("cannot verify the mirror's copy of https://{}", get_disk_path()),
    );
    assert_contains(&stderr, FLATCAR_KEY_PATH);
    assert_contains(&stderr, "pass a copy of it as --signing-key");

    mirror.put_file(FLATCAR_KEY_PATH, signer.export_armored_key());
    let actual_fingerprint = &signer.fingerprint;
    let expected = format!("signer is {actual_fingerprint}, but the publisher's key is {FLATCAR_FINGERPRINT}");
    assert_contains(&fixture.expect_failure("fetch --only vm"), &expected);
    assert_nothing_accepted(&fixture);

    site.write_file("other.gpg", Signer::generate_primary_key().run_gpg("--export", ""));
    let path = fixture.expect_success("fetch --only vm --signing-key other.gpg --signing-key user.asc");
    assert!(fs::read(path).unwrap() == image);

    // A site without a locked digest does not inherit that trust through the shared cache.
    fixture.remove_lock();
    assert_contains(&fixture.expect_failure("fetch --only vm"), &expected);
}

#[test]
fn rejects_revoked_subkey() {
    let (fixture, _) = ImageFixture::create_with_flatcar();
    fixture.signer.revoke_first_subkey();
    let key_file = fixture.signer.export_armored_key();
    fixture.site.write_file(SIGNING_KEY_FILE, key_file);
    assert_contains(&fixture.expect_failure("fetch --only vm"), "has been revoked");
    assert_nothing_accepted(&fixture);
}

#[test]
fn rejects_key_file_without_public_key() {
    let (fixture, _) = ImageFixture::create_with_flatcar();
    fixture.site.write_file(SIGNING_KEY_FILE, "<html>Not found</html>");
    let stderr = fixture.expect_failure("fetch");
    assert_contains(&stderr, "publisher.asc holds no OpenPGP public key");
}

#[test]
fn accepts_expired_and_rotated_subkeys_of_pinned_primary_key() {
    let site = Site::create_empty().with_file("image", "image");
    let image_path = site.get_path("image");
    let signer = Signer::generate_primary_key();
    let publisher_key = PublisherKey {
        url: "key.asc",
        fingerprint: Some(&signer.fingerprint),
    };
    let verify_image = |signature: &[u8], key_file: &[u8]| {
        let fetch_key_file = |_: &str| Ok(key_file.into());
        verify_signature(
            &image_path,
            signature,
            &Keyring::default(),
            &publisher_key,
            fetch_key_file,
        )
    };
    signer.add_subkey("20200102", "2021-01-01");
    let old_signature = signer.run_gpg("--faked-system-time 20200601T000000! --detach-sign", "image");
    let old_key_file = signer.export_armored_key();
    signer.add_subkey("20210101", "never");
    let new_signature = signer.sign_bytes(b"image");
    let error = verify_image(&new_signature, &old_key_file).unwrap_err();
    assert_contains(&error.to_string(), "is not in key.asc");

    // Like Fedora's, the key file contains several keys.
    let other_signer = Signer::generate_with_subkey();
    let key_file = [other_signer.export_armored_key(), signer.export_armored_key()].concat();
    verify_image(&old_signature, &key_file).unwrap();
    verify_image(&new_signature, &key_file).unwrap();
    let error = verify_image(&other_signer.sign_bytes(b"image"), &key_file).unwrap_err();
    assert_contains(&error.to_string(), "the signer is");
}

#[test]
fn selects_fedora_key_by_release() {
    for (version, expected) in [
        (
            "45.1.3.0",
            "the publisher's key is 4F50A6114CD5C6976A7F1179655A4B02F577861E",
        ),
        ("99.1.3.0", "has no built-in signing key for this release"),
    ] {
        let fixture = ImageFixture::create_for_os("fcos");
        fixture.publish_fcos(version);
        let key_file = fixture.signer.run_gpg("--export", "");
        fixture.mirror.put_file("fedoraproject.org/fedora.gpg", key_file);
        remove_implicit_trust(&fixture.site);
        assert_contains(&fixture.expect_failure("fetch --only boot"), expected);
        assert!(!fixture.has_lock());
        fixture.expect_success("fetch --only boot --signing-key user.asc");
    }
}

#[test]
fn fetches_locked_and_unlocked_images_from_mirror_of_sources() {
    let (fixture, _) = ImageFixture::create_with_flatcar();
    let ImageFixture { site, mirror, .. } = &fixture;
    fixture.expect_success("fetch --only vm");
    let urls = site.expect_success("sources urls");
    assert_contains(&urls, FLATCAR_KEY_PATH);
    let is_listed = |path: &str| urls.lines().any(|url| url == format!("https:/{path}"));
    mirror.lock_state().files.retain(|path, _| is_listed(path));
    assert_eq!(fixture.expect_success("fetch").lines().count(), 5);

    // With every digest in the lock, neither a key nor gpgv is needed.
    fixture.remove_cache();
    remove_implicit_trust(site);
    let mut command = mirror.build_command(site, "fetch");
    command.env("PATH", site.get_path("empty")).assert().success();
}
