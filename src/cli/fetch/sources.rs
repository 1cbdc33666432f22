//! The `sources` command.

use anyhow::Result;
use serde_json::{Value as Json, json};

use crate::artifacts::sources::{RequiredArtifacts, collect_site_artifacts};
use crate::cli::output::{self, Format};
use crate::project::{self, Project, ProjectPaths};

/// List every URL and container image that the site needs, to fill a mirror
#[derive(clap::Args)]
#[command(after_help = "Example:\n  firesteel sources urls | wget --force-directories --input-file -")]
pub struct Sources {
    /// List only this kind of source
    #[arg(value_enum)]
    kind: Option<SourceKind>,
    /// The output format; json includes the SHA-256 of each URL, if known
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum SourceKind {
    Urls,
    Images,
}

impl Sources {
    pub fn run_sources(self, paths: &ProjectPaths) -> Result<()> {
        let project = Project::open_site(paths)?;
        // A URL may contain a secret, so the secrets file is never read.
        let secrets = project::generate_secrets(project.create_secret_placeholders());
        let compiler = project.create_compiler(&secrets, &secrets.user)?;
        let mut artifacts = collect_site_artifacts(&compiler, &project.lock)?;
        match self.kind {
            Some(SourceKind::Urls) => artifacts.images.clear(),
            Some(SourceKind::Images) => artifacts.urls.clear(),
            None => {}
        }
        match self.format {
            Format::Json => output::print_json(&format_json(&artifacts)),
            Format::Text => output::print_result(format_lines(&artifacts)),
        }
    }
}

fn format_json(artifacts: &RequiredArtifacts) -> Json {
    let format_url = |(url, sha256)| json!({"url": url, "sha256": sha256});
    let urls: Vec<Json> = artifacts.urls.iter().map(format_url).collect();
    json!({"urls": urls, "images": artifacts.images})
}

fn format_lines(artifacts: &RequiredArtifacts) -> String {
    let sources = artifacts.urls.keys().chain(&artifacts.images);
    sources.map(|source| format!("{source}\n")).collect()
}
