//! The effects of earlier installs. Unlike the rest of an install state, the history is preserved by arming.

use serde::{Deserialize, Serialize};

use crate::site::Mac;

/// The evidence of etcd data on a machine's install disk, weakest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EtcdData {
    Absent,
    #[default]
    Unknown,
    Possible,
    /// An installer reported success with an etcd member's config.
    Installed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct InstallHistory {
    /// The machine's MACs when its config was last served. Empty until then.
    pub macs: Vec<Mac>,
    /// Excludes the install that `has_pending_etcd_install` refers to.
    etcd_data: EtcdData,
    /// An etcd member's config was served, and the installer has not reported the result.
    has_pending_etcd_install: bool,
    /// Every etcd member of the site was installed, or a member responded to a query.
    pub etcd_cluster_has_run: bool,
}

impl InstallHistory {
    pub fn get_etcd_data(&self) -> EtcdData {
        if self.has_pending_etcd_install {
            self.etcd_data.max(EtcdData::Possible)
        } else {
            self.etcd_data
        }
    }

    /// Raises the evidence of etcd data to at least `etcd_data`.
    pub fn add_evidence(&mut self, etcd_data: EtcdData) {
        self.etcd_data = self.etcd_data.max(etcd_data);
    }

    /// Whether the last served config was for a MAC that `current_macs` lacks.
    pub fn has_changed_mac(&self, current_macs: &[Mac]) -> bool {
        self.macs.iter().any(|mac| !current_macs.contains(mac))
    }

    pub fn has_any_mac(&self, macs: &[Mac]) -> bool {
        self.macs.iter().any(|mac| macs.contains(mac))
    }

    pub fn start_install(&mut self, is_disk_blank: bool, has_etcd_role: bool) {
        // The evidence is preserved for a non-empty disk, since an installer can fail before it overwrites anything.
        self.etcd_data = if is_disk_blank {
            EtcdData::Absent
        } else {
            self.get_etcd_data()
        };
        self.has_pending_etcd_install = has_etcd_role;
    }

    pub fn finish_install(&mut self, is_success: bool) {
        if is_success {
            self.etcd_data = if self.has_pending_etcd_install {
                EtcdData::Installed
            } else {
                EtcdData::Absent
            };
        }
        self.has_pending_etcd_install = false;
    }
}
