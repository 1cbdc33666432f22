//! `explain`.

use std::fmt::Write;

use anstyle::Style;
use anyhow::Result;

use super::output;
use crate::project::explain::{LayerKind, Setting};
use crate::project::{Project, ProjectPaths};

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();

/// Show each setting's value, and the file and line of every layer that sets it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  firesteel explain w1
  firesteel explain w1 network.dns
  firesteel explain cp1 flags.apiserver")]
pub struct Explain {
    /// The machine's name
    machine: String,
    /// A dotted key, or its leading components [default: every key that the site sets]
    key: Option<String>,
}

impl Explain {
    pub fn run_explain(self, paths: &ProjectPaths) -> Result<()> {
        let settings = Project::open_site(paths)?.explain_settings(&self.machine, self.key.as_deref())?;
        let mut text = String::new();
        for setting in &settings {
            write_setting(&mut text, setting)?;
        }
        output::print_styled_result(&text)
    }
}

fn write_setting(text: &mut String, setting: &Setting) -> std::fmt::Result {
    let value = setting.value.as_deref().unwrap_or("(removed)");
    writeln!(text, "{BOLD}{}{BOLD:#} = {value}", setting.key)?;
    for assignment in &setting.assignments {
        let prefix = if assignment.is_replacement {
            "replaced with "
        } else {
            ""
        };
        let layer = format_layer_kind(&assignment.layer);
        let location = assignment.span.as_ref().map_or_default(|span| format!(", {span}"));
        writeln!(text, "  {prefix}{}  {DIM}{layer}{location}{DIM:#}", assignment.value)?;
    }
    Ok(())
}

fn format_layer_kind(kind: &LayerKind) -> String {
    match kind {
        LayerKind::Derived => "derived".into(),
        LayerKind::BuiltinProfile => "built-in profile".into(),
        LayerKind::Defaults => "defaults".into(),
        LayerKind::Profile(name) => format!("profile {name}"),
        LayerKind::Machine => "machine".into(),
        LayerKind::Snippet => "snippet".into(),
        LayerKind::Cluster => "cluster".into(),
    }
}
