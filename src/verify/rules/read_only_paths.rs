//! Checks that a config writes only to paths that are writable and persistent on the stock operating systems.

use crate::platform::{self, Platform};
use crate::verify::facts::file_tree::FileTree;
use crate::verify::facts::path::is_within_directory;
use crate::verify::finding::Report;
use crate::verify::location::Origin;
use crate::verify::rule_codes::READ_ONLY_PATH;

pub fn check_writable_paths(files: &FileTree, report: &mut Report) {
    let storage = &files.config.storage;
    let file_paths = storage.files.iter().map(|file| &file.path);
    let directory_paths = storage.directories.iter().map(|directory| &directory.path);
    let link_paths = storage.links.iter().map(|link| &link.path);
    for path in file_paths.chain(directory_paths).chain(link_paths) {
        check_writable_path(path, files, report);
    }
}

fn check_writable_path(path: &str, files: &FileTree, report: &mut Report) {
    let top_level_name = path.split('/').nth(1).unwrap_or_default();
    if matches!(top_level_name, "etc" | "var" | "opt" | "") || is_on_mounted_filesystem(path, files) {
        return;
    }
    let origin = Origin::from_path(path);
    let target_platform = files.detect_platform();
    match top_level_name {
        "usr" | "bin" | "sbin" | "lib" | "lib64" => check_system_path(path, target_platform, report),
        "run" | "tmp" => {
            let message = format!("{path} is on a temporary file system, so it is lost before any unit starts");
            report
                .add_warning(READ_ONLY_PATH, &origin, message)
                .set_help("use a path under /etc or /var");
        }
        _ => {
            if let Some(platform) = target_platform
                && let Some(allowed_names) = platform.top_level_directories
                && !allowed_names.contains(&top_level_name)
            {
                let message = format!(
                    "{} does not allow the new top-level directory /{top_level_name}, so the first boot fails",
                    platform.display_name
                );
                report
                    .add_error(READ_ONLY_PATH, &origin, message)
                    .set_help(format!("use /var{path}"));
            }
        }
    }
}

/// Returns whether `path` is on a file system under `storage.filesystems`, other than the root file system.
fn is_on_mounted_filesystem(path: &str, files: &FileTree) -> bool {
    let filesystems = files.config.storage.filesystems.iter();
    let mut mount_points = filesystems.filter_map(|filesystem| filesystem["path"].as_str());
    mount_points.any(|mount_point| mount_point != "/" && is_within_directory(path, mount_point))
}

/// Checks a `path` under `/usr`. If `target_platform` is unknown, `path` must be writable on at least one platform.
fn check_system_path(path: &str, target_platform: Option<&Platform>, report: &mut Report) {
    let is_writable = |platform: &Platform| {
        let mut writable_directories = platform.writable_usr_directories.iter();
        writable_directories.any(|directory| is_within_directory(path, directory))
    };
    let may_be_writable = match target_platform {
        Some(platform) => is_writable(platform),
        None => platform::iter_platforms().any(is_writable),
    };
    if may_be_writable {
        return;
    }
    let read_only_platforms: Vec<_> = platform::iter_platforms()
        .filter(|platform| !is_writable(platform))
        .map(|platform| platform.display_name)
        .collect();
    let binary_directories: Vec<_> = platform::iter_platforms()
        .map(|platform| format!("{} on {}", platform.binary_directory, platform.display_name))
        .collect();
    let message = format!(
        "{path} is read-only on {}, so the first boot fails",
        read_only_platforms.join(" and ")
    );
    let help = format!(
        "put programs in {}, and other files under /etc or /var",
        binary_directories.join(" or ")
    );
    report
        .add_error(READ_ONLY_PATH, &Origin::from_path(path), message)
        .set_help(help);
}
