//! `addons`.

use anyhow::Result;

use super::fetch::DownloadOptions;
use super::output;
use crate::project::{Project, ProjectPaths};

pub const APPLY_ADDONS_COMMAND: &str =
    "firesteel addons | kubectl apply --server-side --force-conflicts --field-manager=firesteel -f -";

/// Print the cluster's manifests: RBAC, kube-proxy, CoreDNS, the pod network and the site's add-ons
#[derive(clap::Args)]
#[command(after_help = "Example:
  firesteel addons | kubectl apply --server-side --force-conflicts \\
    --field-manager=firesteel -f -")]
pub struct Addons {
    #[command(flatten)]
    download: DownloadOptions,
}

impl Addons {
    pub fn run_addons(self, paths: &ProjectPaths) -> Result<()> {
        let mirror_client = self.download.has_mirror().then(|| self.download.create_client());
        let manifests = Project::open_site(paths)?.collect_addon_manifests(mirror_client.as_ref())?;
        let mut documents = Vec::new();
        for (file_name, manifest) in manifests {
            documents.extend(format!("---\n# {file_name}\n").as_bytes());
            documents.extend(manifest);
            documents.push(b'\n');
        }
        output::print_result(documents)
    }
}
