//! The version changes that Kubernetes and etcd support.

use crate::site::Version;

/// The oldest versions from which etcd supports an upgrade to the next minor version.
const MIN_ETCD_UPGRADE_SOURCES: [Version; 2] = [Version::from_parts(3, 5, 32), Version::from_parts(3, 6, 11)];

/// The installed and the desired version of a program, which may be equal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct VersionChange {
    pub from: Version,
    pub to: Version,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum VersionError {
    #[error("{program} cannot be downgraded from {from} to {to}")]
    Downgrade {
        program: &'static str,
        from: Version,
        to: Version,
    },
    #[error("{program} cannot skip from {from} to {to}: push {}.{} first", from.major, from.minor + 1)]
    SkippedMinorVersion {
        program: &'static str,
        from: Version,
        to: Version,
    },
    #[error("etcd cannot be upgraded from {from} to {to}: push {minimum} or a later patch to every member first")]
    OutdatedEtcdPatch {
        from: Version,
        to: Version,
        minimum: Version,
    },
}

impl VersionChange {
    /// Returns `None` unless both versions are known.
    pub fn from_versions(from: Option<Version>, to: Option<Version>) -> Option<Self> {
        Some(Self { from: from?, to: to? })
    }

    pub fn changes_minor_version(self) -> bool {
        self.from.get_release() != self.to.get_release()
    }

    pub fn check_kubernetes_policy(self) -> Result<(), VersionError> {
        self.check_minor_increment("Kubernetes")
    }

    /// Fails if a member that runs `self.from` rules out `self.to` on any member of its cluster.
    pub fn check_etcd_policy(self) -> Result<(), VersionError> {
        self.check_minor_increment("etcd")?;
        let Self { from, to } = self;
        for minimum in MIN_ETCD_UPGRADE_SOURCES {
            if self.changes_minor_version() && from.get_release() == minimum.get_release() && from < minimum {
                return Err(VersionError::OutdatedEtcdPatch { from, to, minimum });
            }
        }
        Ok(())
    }

    /// Accepts any patch of the same minor version or of the next.
    fn check_minor_increment(self, program: &'static str) -> Result<(), VersionError> {
        let Self { from, to } = self;
        if to.get_release() < from.get_release() {
            Err(VersionError::Downgrade { program, from, to })
        } else if to.get_release() > (from.major, from.minor + 1) {
            Err(VersionError::SkippedMinorVersion { program, from, to })
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_only_same_or_next_minor_version() {
        let check_change = |minor, patch| {
            let from = Version::from_parts(1, 34, 3);
            let to = Version::from_parts(1, minor, patch);
            VersionChange { from, to }.check_kubernetes_policy()
        };
        for (minor, patch) in [(34, 1), (34, 11), (35, 8)] {
            assert_eq!(check_change(minor, patch), Ok(()));
        }
        assert_eq!(
            check_change(36, 4).unwrap_err().to_string(),
            "Kubernetes cannot skip from 1.34.3 to 1.36.4: push 1.35 first"
        );
        assert_eq!(
            check_change(33, 13).unwrap_err().to_string(),
            "Kubernetes cannot be downgraded from 1.34.3 to 1.33.13"
        );
    }
}
