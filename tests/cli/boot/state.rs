//! The binding of the install state to one cluster.

use super::run_script;
use crate::support::boot_server::BootServer;
use crate::support::boot_site::{BOOT_SITE, CP1_QUERY, W1_QUERY};
use crate::support::{Site, assert_contains, list_file_names};

/// Returns the name and the contents of each file in `directory`.
fn read_files(site: &Site, directory: &str) -> Vec<(String, String)> {
    let read_entry = |name: String| {
        let contents = site.read_file(&format!("{directory}/{name}"));
        (name, contents)
    };
    list_file_names(&site.get_path(directory))
        .into_iter()
        .map(read_entry)
        .collect()
}

#[test]
fn rejects_state_of_other_cluster() {
    let site = Site::from_text(BOOT_SITE);
    site.expect_success("install cp1 ram");
    run_script(&site, "mkdir copy; cp -r .firesteel copy");
    site.write_file("copy/site.yaml", BOOT_SITE.replace("name: rack", "name: other"));
    for arguments in ["install --all", "install --cancel --all", "serve --listen 127.0.0.1:0"] {
        let mut command = site.build_command(&format!("{arguments} --site copy"));
        let result = command.timeout(std::time::Duration::from_mins(1)).assert().code(1);
        let stderr = String::from_utf8_lossy(&result.get_output().stderr);
        assert_contains(&stderr, "belongs to the cluster `rack`");
    }
    assert_eq!(
        read_files(&site, "copy/.firesteel/boot"),
        read_files(&site, ".firesteel/boot")
    );

    // A running server checks each state file that it reads.
    let server = BootServer::start_server(&site, "--state shared");
    site.expect_success("install cp1 --site copy --state shared");
    assert!(!server.is_live_boot_served(CP1_QUERY));
    server.wait_for_log("belongs to the cluster `other`");
}

#[test]
fn preserves_state_after_cluster_rename() {
    let site = Site::from_text(BOOT_SITE);
    let export_arguments = "export matchbox -o matchbox --url http://matchbox.test --server 192.0.2.2:8080";
    site.expect_success("install cp1 w1");
    site.expect_success(export_arguments);

    site.edit_site("name: rack", "name: hall");
    site.expect_success("secrets rename rack");
    site.expect_success("install --cancel w1");
    site.expect_success(export_arguments);
    for directory in ["matchbox/groups", "matchbox/profiles", "matchbox/ignition"] {
        for name in list_file_names(&site.get_path(directory)) {
            assert!(name.starts_with("firesteel_hall_"), "{directory}/{name}");
        }
    }
    let server = BootServer::start_server(&site, "");
    assert!(server.is_live_boot_served(CP1_QUERY));
    assert!(!server.is_live_boot_served(W1_QUERY));
}
