//! `init`.

use std::path::PathBuf;

use anyhow::Result;

use super::output;
use crate::project::init_site;

/// Write a starter site, its schema for editors, and a .gitignore
#[derive(clap::Args)]
#[command(after_help = "Example:\n  firesteel init lab && cd lab")]
pub struct Init {
    /// The site's directory, whose name becomes the cluster name
    #[arg(value_name = "DIR", default_value = ".")]
    directory: PathBuf,
}

impl Init {
    pub fn run_init(self) -> Result<()> {
        let site_path = init_site(&self.directory)?;
        output::print_message(format_args!(
            "Wrote {}. Try it with `firesteel vm up`, or edit it and run `firesteel build`.",
            site_path.display()
        ));
        Ok(())
    }
}
