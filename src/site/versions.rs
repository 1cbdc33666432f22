//! The known Kubernetes releases, the component versions paired with each, and their download URLs and digests.

use serde::{Deserialize, Serialize};
use time::Date;
use time::macros::date;

use super::cluster::{Image, Program};
use super::values::{Arch, Sha256, Version, VersionRequirement};

pub const DEFAULT_KUBERNETES: VersionRequirement = VersionRequirement {
    release: (1, 36),
    patch: None,
};
/// An older API server cannot limit anonymous access to its health endpoints.
pub const MIN_KUBERNETES_RELEASE: (u32, u32) = (1, 32);
/// The newest release that containerd's support matrix lists for both systems' containerd: 2.3 in Flatcar 4757.2.6, and
/// 2.4 in Fedora CoreOS 45.
pub const MAX_RELEASE_FOR_STOCK_CONTAINERD: (u32, u32) = (1, 37);
/// The first etcd that serves `/livez`.
pub const MIN_ETCD_VERSION: Version = Version::from_parts(3, 5, 11);

const ETCD_3_6: Version = Version::from_parts(3, 6, 18);
const ETCD_3_7: Version = Version::from_parts(3, 7, 5);
pub const DEFAULT_CNI: Version = Version::from_parts(1, 9, 1);

/// The newest known patch version of a Kubernetes release, and the versions paired with it.
struct Release {
    kubernetes: Version,
    etcd: Version,
    pause_tag: &'static str,
    coredns_tag: &'static str,
}

/// Oldest first.
const RELEASES: [Release; 5] = [
    Release {
        kubernetes: Version::from_parts(1, 34, 13),
        etcd: ETCD_3_6,
        pause_tag: "3.10.1",
        coredns_tag: "v1.12.1",
    },
    Release {
        kubernetes: Version::from_parts(1, 35, 12),
        etcd: ETCD_3_6,
        pause_tag: "3.10.1",
        coredns_tag: "v1.13.1",
    },
    Release {
        kubernetes: Version::from_parts(1, 36, 8),
        etcd: ETCD_3_6,
        pause_tag: "3.10.2",
        coredns_tag: "v1.14.2",
    },
    Release {
        kubernetes: Version::from_parts(1, 37, 4),
        etcd: ETCD_3_7,
        pause_tag: "3.10.2",
        coredns_tag: "v1.14.6",
    },
    Release {
        kubernetes: Version::from_parts(1, 38, 0),
        etcd: ETCD_3_7,
        pause_tag: "3.10.2",
        coredns_tag: "v1.14.7",
    },
];

/// The last day of upstream support for each release, from the schedule on kubernetes.io.
const END_OF_LIFE_DATES: [((u32, u32), Date); 7] = [
    ((1, 32), date!(2026 - 02 - 28)),
    ((1, 33), date!(2026 - 06 - 28)),
    ((1, 34), date!(2026 - 10 - 27)),
    ((1, 35), date!(2027 - 02 - 28)),
    ((1, 36), date!(2027 - 06 - 28)),
    ((1, 37), date!(2027 - 10 - 28)),
    ((1, 38), date!(2028 - 02 - 28)),
];

/// Lines of program, version, and the SHA-256 of the official amd64 and arm64 builds.
const DIGESTS: &str = include_str!("digests.txt");

/// The exact versions of Kubernetes and of the components that run with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Versions {
    pub kubernetes: Version,
    pub etcd: Version,
    pub cni: Version,
    pub pause: String,
    pub coredns: String,
}

impl Versions {
    /// Returns the versions to run with `kubernetes`. A release outside the table is paired like the nearest one in it.
    ///
    /// etcd and the CNI plugins keep their `locked` versions. pause and CoreDNS change only with the minor version.
    pub fn select_for_kubernetes(kubernetes: Version, locked: Option<&Self>) -> Self {
        let compute_distance = |release: &&Release| release.kubernetes.minor.abs_diff(kubernetes.minor);
        let nearest = RELEASES
            .iter()
            .min_by_key(compute_distance)
            .expect("RELEASES is not empty");
        let paired = Self {
            kubernetes,
            etcd: nearest.etcd,
            cni: DEFAULT_CNI,
            pause: nearest.pause_tag.into(),
            coredns: nearest.coredns_tag.into(),
        };
        match locked {
            Some(locked) if locked.kubernetes.get_release() == kubernetes.get_release() => Self {
                kubernetes,
                ..locked.clone()
            },
            Some(locked) => Self {
                etcd: locked.etcd,
                cni: locked.cni,
                ..paired
            },
            None => paired,
        }
    }

    pub fn get_program_version(&self, program: Program) -> Version {
        match program {
            Program::Kubelet | Program::Kubectl => self.kubernetes,
            Program::Etcd => self.etcd,
            Program::Cni => self.cni,
        }
    }

    pub fn format_image_reference(&self, image: Image) -> String {
        let format_kube_image = |name| format!("registry.k8s.io/kube-{name}:v{}", self.kubernetes);
        match image {
            Image::Pause => format!("registry.k8s.io/pause:{}", self.pause),
            Image::Apiserver => format_kube_image("apiserver"),
            Image::ControllerManager => format_kube_image("controller-manager"),
            Image::Scheduler => format_kube_image("scheduler"),
            Image::Proxy => format_kube_image("proxy"),
            Image::Coredns => format!("registry.k8s.io/coredns/coredns:{}", self.coredns),
            Image::Keepalived => "docker.io/osixia/keepalived:2.3.4".into(),
            Image::Flannel => "ghcr.io/flannel-io/flannel:v0.28.9".into(),
            Image::FlannelCniPlugin => "ghcr.io/flannel-io/flannel-cni-plugin:v1.9.1-flannel3".into(),
        }
    }
}

fn iter_known_versions() -> impl Iterator<Item = Version> {
    RELEASES.iter().map(|release| release.kubernetes)
}

/// Returns the exact version in `requirement`, or else the newest known patch of its release.
pub fn find_known_version(requirement: VersionRequirement) -> Option<Version> {
    let (major, minor) = requirement.release;
    match requirement.patch {
        Some(patch) => Some(Version::from_parts(major, minor, patch)),
        None => iter_known_versions().find(|version| requirement.accepts_version(*version)),
    }
}

pub fn is_supported_release(release: (u32, u32)) -> bool {
    release >= MIN_KUBERNETES_RELEASE && release.0 == 1
}

pub fn find_end_of_life(kubernetes: Version) -> Option<Date> {
    END_OF_LIFE_DATES
        .into_iter()
        .find(|(release, _)| *release == kubernetes.get_release())
        .map(|(_, date)| date)
}

/// Returns the known releases for a message, as in "1.34, 1.35, 1.36".
pub fn format_known_releases() -> String {
    let releases: Vec<_> = iter_known_versions()
        .map(|version| format!("{}.{}", version.major, version.minor))
        .collect();
    releases.join(", ")
}

pub fn format_official_url(program: Program, version: Version, arch: Arch) -> String {
    let tag = format!("v{version}");
    match program {
        Program::Kubelet | Program::Kubectl => {
            format!("https://dl.k8s.io/release/{tag}/bin/linux/{arch}/{program}")
        }
        Program::Etcd => {
            format!("https://github.com/etcd-io/etcd/releases/download/{tag}/etcd-{tag}-linux-{arch}.tar.gz")
        }
        Program::Cni => {
            format!(
                "https://github.com/containernetworking/plugins/releases/download/{tag}/cni-plugins-linux-{arch}-{tag}.tgz"
            )
        }
    }
}

pub fn find_known_digest(program: Program, version: Version, arch: Arch) -> Option<Sha256> {
    let line_prefix = format!("{program} {version} ");
    let digests = DIGESTS.lines().find_map(|line| line.strip_prefix(&line_prefix))?;
    let (amd64, arm64) = digests.split_once(' ')?;
    match arch {
        Arch::Amd64 => amd64.parse().ok(),
        Arch::Arm64 => arm64.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn has_digest_for_every_build() {
        // No published digest of 1.38 is recorded yet, so that release needs `pin`.
        for version in iter_known_versions().filter(|version| version.get_release() < (1, 38)) {
            let versions = Versions::select_for_kubernetes(version, None);
            for (program, arch) in Program::list_builds() {
                assert!(
                    find_known_digest(program, versions.get_program_version(program), arch).is_some(),
                    "{program} {version} {arch}"
                );
            }
        }
    }

    #[test]
    fn has_end_of_life_date_for_every_release() {
        for version in iter_known_versions() {
            assert!(find_end_of_life(version).is_some(), "{version}");
        }
    }
}
