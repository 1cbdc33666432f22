//! The programs whose settings are verified.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use super::flags::{FlagKind, FlagTable, Release, parse_flag_table};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Component {
    Etcd,
    Kubelet,
    ApiServer,
    ControllerManager,
    Scheduler,
}

impl Component {
    pub const ALL: [Self; 5] = [
        Self::Etcd,
        Self::Kubelet,
        Self::ApiServer,
        Self::ControllerManager,
        Self::Scheduler,
    ];

    /// Returns the component that the last segment of `path`, a program path or an image name, identifies.
    pub fn from_program_path(path: &str) -> Option<Self> {
        let file_name = path.rsplit('/').next()?;
        let mut suffixes = ["-amd64", "-arm64", "-wrapper"].into_iter();
        let stem = suffixes.find_map(|suffix| file_name.strip_suffix(suffix));
        let program_name = stem.unwrap_or(file_name);
        Self::ALL
            .into_iter()
            .find(|component| component.get_program_name() == program_name)
    }

    pub fn get_program_name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::Kubelet => "kubelet",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
        }
    }

    /// Returns the key of the component under a site's `flags`, `mounts` and `probes`.
    pub fn to_site_key(self) -> String {
        self.get_program_name().trim_start_matches("kube-").replace('-', "_")
    }

    /// Returns the releases for which the flag table is complete.
    pub fn get_known_releases(self) -> RangeInclusive<Release> {
        match self {
            Self::Etcd => (3, 5)..=(3, 7),
            _ => (1, 34)..=(1, 38),
        }
    }

    pub fn get_flag_table(self) -> &'static FlagTable {
        // In the order of the variants.
        static TABLES: [LazyLock<FlagTable>; 5] = [
            LazyLock::new(|| parse_flag_table(include_str!("etcd.txt"))),
            LazyLock::new(|| parse_flag_table(include_str!("kubelet.txt"))),
            LazyLock::new(|| parse_flag_table(include_str!("kube-apiserver.txt"))),
            LazyLock::new(|| parse_flag_table(include_str!("kube-controller-manager.txt"))),
            LazyLock::new(|| parse_flag_table(include_str!("kube-scheduler.txt"))),
        ];
        &TABLES[self as usize]
    }

    pub fn get_flag_kind(self, flag_name: &str) -> Option<FlagKind> {
        self.get_flag_table().get(flag_name).map(|spec| spec.kind)
    }

    pub fn has_flag_in_release(self, flag_name: &str, release: Release) -> bool {
        let spec = self.get_flag_table().get(flag_name);
        spec.is_some_and(|spec| spec.exists_in_release(release))
    }
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.get_program_name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_releases_that_add_and_remove_flags() {
        let cases = [
            (Component::Kubelet, "pod-infra-container-image", (1, 34), true),
            (Component::Kubelet, "pod-infra-container-image", (1, 35), false),
            (Component::Etcd, "feature-gates", (3, 5), false),
            (Component::ApiServer, "tls-curve-preferences", (1, 35), false),
            (
                Component::ControllerManager,
                "controller-shutdown-timeout",
                (1, 35),
                true,
            ),
            (Component::Scheduler, "kubeconfig", (1, 36), true),
        ];
        for (component, flag_name, release, expected) in cases {
            let spec = component.get_flag_table()[flag_name];
            assert_eq!(spec.exists_in_release(release), expected, "{flag_name} in {release:?}");
        }
    }
}
