//! The `fetch` command.

use anyhow::Result;

use super::options::ImageOptions;
use crate::artifacts::images::{self, ImageSelection};
use crate::cli::output;
use crate::project::{Project, ProjectPaths};

/// Download the operating system images, verify their signatures, and print their paths
///
/// The images are stored in $FIRESTEEL_CACHE [default: ~/.cache/firesteel], and their versions in the lock.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  firesteel fetch --only boot")]
pub struct Fetch {
    /// Download only the images for this use
    #[arg(long, value_enum, value_name = "USE")]
    only: Option<ImageUse>,
    /// Update the lock to the current stable releases
    #[arg(long)]
    update: bool,
    #[command(flatten)]
    image_options: ImageOptions,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum ImageUse {
    /// Disks for test VMs
    Vm,
    /// Kernels, initramfs and installer images for network boot
    Boot,
}

impl Fetch {
    pub fn run_fetch(self, paths: &ProjectPaths) -> Result<()> {
        let mut project = Project::open_site(paths)?;
        let selection = ImageSelection {
            includes_vm_disks: self.only != Some(ImageUse::Boot),
            includes_network_boot: self.only != Some(ImageUse::Vm),
        };
        let placeholders = project.create_secret_placeholders();
        let required_images = images::list_required_images(&project.resolve_model(&placeholders)?, selection)?;
        if self.update {
            images::unlock_releases(&mut project.lock);
        }
        for (os, arch, part) in required_images {
            let path = self.image_options.fetch_image(&mut project, os, arch, part)?;
            output::print_result(format!("{}\n", path.display()))?;
        }
        Ok(())
    }
}
