//! `schema`, `completions` and `man`: output that is generated from the site types and the argument parser.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::output;
use crate::site::schema;

/// Print the site file's JSON Schema, for editors
#[derive(clap::Args)]
#[command(after_help = "Example:\n  firesteel schema > site.schema.json")]
pub struct Schema {
    /// Print a Markdown reference of every key instead
    #[arg(long)]
    markdown: bool,
}

impl Schema {
    pub fn run_schema(self) -> Result<()> {
        if self.markdown {
            output::print_result(schema::generate_markdown_reference())
        } else {
            output::print_json(&schema::generate_editor_schema())
        }
    }
}

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(firesteel completions bash)")]
pub struct Completions {
    /// The shell
    shell: clap_complete::Shell,
}

impl Completions {
    /// `parser` is the root command.
    pub fn run_completions(self, mut parser: clap::Command) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut parser, "firesteel", &mut script);
        output::print_result(script)
    }
}

/// Write a man page for each command
#[derive(clap::Args)]
#[command(after_help = "Example:\n  firesteel man ~/.local/share/man/man1")]
pub struct Man {
    /// The output directory
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

impl Man {
    /// `parser` is the root command.
    pub fn run_man(self, parser: clap::Command) -> Result<()> {
        tracing::debug!("writing man pages to {}", self.directory.display());
        std::fs::create_dir_all(&self.directory)
            .and_then(|()| clap_mangen::generate_to(parser, &self.directory))
            .with_context(|| format!("cannot write to {}", self.directory.display()))
    }
}
