//! Only the owner can read files with keys, and no temporary copy remains. See also `tests/tools/key_files.rs`.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};

use crate::support::format_1::create_format_1_site;
use crate::support::{LAB_SITE, Site, assert_contains};

#[test]
fn makes_redirected_output_private() {
    let site = Site::from_text(LAB_SITE);
    site.run_script("umask 022; $0 kubeconfig >admin.conf; $0 render w1 >w1.ign");
    assert_eq!([site.read_mode("admin.conf"), site.read_mode("w1.ign")], [0o600; 2]);
}

#[test]
fn removes_temporary_files_of_earlier_build() {
    let site = Site::from_text(LAB_SITE);
    site.expect_success("build");
    fs::copy(site.get_path("out/cp1.ign"), site.get_path("out/.firesteel-a1B2c3")).unwrap();
    assert_eq!(site.list_hidden_key_files().len(), 1);
    site.expect_success("build");
    assert!(site.list_hidden_key_files().is_empty());
}

#[test]
fn builds_more_machines_than_open_file_limit() {
    let site = Site::from_text(LAB_SITE);
    site.run_script("ulimit -n 64; $0 build");
    assert_eq!(
        site.read_file("out/.lab.files"),
        "cp1.ign\nkubeconfig\nw1.ign\nw2.ign\n"
    );
    assert_eq!(site.read_file("out/w2.ign"), site.expect_success("render w2"));
}

#[test]
fn makes_readable_secrets_file_private() {
    let site = Site::from_text(LAB_SITE);
    site.expect_success("build");
    for command in ["build", "check", "diff", "kubeconfig", "show w1"] {
        site.set_mode("secrets.yaml", 0o644);
        assert_contains(
            &site.expect_exit_code(command, 0),
            "Changed the mode of secrets.yaml from 0644 to 0600",
        );
        assert_eq!(site.read_mode("secrets.yaml"), 0o600);
    }
    site.set_mode("site.yaml", 0o644);
    site.expect_exit_code("build --secrets site.yaml", 1);
    assert_eq!(site.read_mode("site.yaml"), 0o644);
}

#[test]
fn keeps_secrets_file_owner_on_migration() {
    let site = create_format_1_site();
    // Only root can write another user's private file.
    let expected_owner = if rustix::process::geteuid().is_root() {
        1234
    } else {
        rustix::process::geteuid().as_raw()
    };
    chown(site.get_path("secrets.yaml"), Some(expected_owner), None).unwrap();
    site.expect_success("render cp1");
    assert_contains(&site.read_file("secrets.yaml"), "format: 2\ncluster: \"frozen\"\n");
    assert_eq!(
        (
            site.get_path("secrets.yaml").metadata().unwrap().uid(),
            site.read_mode("secrets.yaml")
        ),
        (expected_owner, 0o600)
    );
}
