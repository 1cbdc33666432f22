//! The differences between the operating systems, and the paths and unit names on machines.
//!
//! Each operating system has one [`Platform`] value, in a file of its own, and a directory under `profiles/`.

mod definition;
mod fcos;
mod flatcar;
pub mod labels;
pub mod paths;
pub mod units;

use crate::site::Os;
pub use definition::{ImagePart, InstallRequest, LiveNicSelector, NetworkBackend, Platform, PublisherKey};

pub fn get_platform(os: Os) -> &'static Platform {
    match os {
        Os::Flatcar => &flatcar::PLATFORM,
        Os::Fcos => &fcos::PLATFORM,
    }
}

/// Returns the platform of every supported operating system.
pub fn iter_platforms() -> impl Iterator<Item = &'static Platform> + Clone {
    Os::ALL.iter().copied().map(get_platform)
}

/// Returns the stock units, of any operating system, that read the file at `path` when they start.
pub fn find_stock_units_by_config_path(path: &str) -> impl Iterator<Item = &'static str> {
    let platform_rows = iter_platforms().flat_map(|platform| platform.units_by_config_path);
    let rows = units::COMMON_UNITS_BY_CONFIG_PATH.iter().chain(platform_rows);
    rows.filter(move |(prefix, _)| path.starts_with(prefix))
        .map(|(_, unit)| *unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn returns_platform_of_requested_os() {
        for os in Os::ALL {
            assert_eq!(get_platform(*os).os, *os);
        }
    }

    #[test]
    fn finds_common_and_os_specific_units_by_config_path() {
        let find_units = |path| find_stock_units_by_config_path(path).collect::<Vec<_>>();
        assert_eq!(find_units("/etc/sysctl.d/50-example.conf"), ["systemd-sysctl.service"]);
        assert_eq!(find_units("/etc/zincati/config.d/50-example.toml"), ["zincati.service"]);
        assert_eq!(
            find_units("/etc/flatcar/update.conf"),
            ["update-engine.service", "locksmithd.service"]
        );
        assert!(find_units("/etc/example.conf").is_empty());
    }
}
