//! The `pin` command.

use anyhow::Result;

use super::options::DownloadOptions;
use crate::artifacts::pin::pin_downloads;
use crate::cli::output;
use crate::project::{Project, ProjectPaths};
use crate::site::versions::Versions;

/// Lock the newest patch of the site's Kubernetes release, and the published digests of its downloads
///
/// Locked versions change only with --update.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  firesteel pin && git diff firesteel.lock")]
pub struct Pin {
    /// Update the lock to the newest Kubernetes patch and the default CNI plugins; etcd is not updated
    #[arg(long)]
    update: bool,
    #[command(flatten)]
    download: DownloadOptions,
}

impl Pin {
    pub fn run_pin(self, paths: &ProjectPaths) -> Result<()> {
        let mut project = Project::open_site(paths)?;
        let placeholders = project.create_secret_placeholders();
        let client = self.download.create_client();
        let result = pin_downloads(&project.site, &project.lock, &placeholders, &client, self.update)?;
        project.save_lock(result.lock)?;

        let Versions { kubernetes, etcd, .. } = result.versions;
        output::print_message(format_args!(
            "Locked Kubernetes {kubernetes} and etcd {etcd}. Every download has a digest."
        ));
        let digests = result.added_digests.iter();
        let lines: String = digests.map(|(url, sha256)| format!("{sha256}  {url}\n")).collect();
        output::print_result(lines)
    }
}
