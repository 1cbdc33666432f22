//! The command line: parses arguments, calls the library and formats results. One file per group of commands.

mod addons;
mod audit;
mod boot;
mod build;
mod diff;
mod duration;
mod explain;
mod fetch;
mod init;
mod logging;
mod manual;
mod output;
mod push;
mod secrets;
mod show;
mod vm;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::project::{ProjectPaths, SITE_FILE_NAME};

/// Compiles one site file into an Ignition config per machine, which boot into a Kubernetes cluster.
#[derive(Parser)]
#[command(name = "firesteel", version, max_term_width = 100)]
#[command(after_help = "Example:\n  firesteel init && firesteel vm up")]
struct Cli {
    #[command(flatten)]
    options: GlobalOptions,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
struct GlobalOptions {
    /// The site file, or a directory that contains site.yaml
    #[arg(short, long, global = true, value_name = "FILE", default_value = SITE_FILE_NAME)]
    site: PathBuf,
    /// The secrets file, or - for standard input [default: secrets.yaml in the site's directory]
    #[arg(long, global = true, value_name = "FILE")]
    secrets: Option<PathBuf>,
    /// Print a debug log on standard error
    #[arg(short, long, global = true)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    Init(init::Init),
    Build(build::Build),
    Render(build::Render),
    Check(build::Check),
    Show(show::Show),
    Explain(explain::Explain),
    Vm(vm::VmArgs),
    Fetch(fetch::Fetch),
    Pin(fetch::Pin),
    Sources(fetch::Sources),
    Audit(audit::Audit),
    Diff(diff::DiffArgs),
    Push(push::PushArgs),
    Addons(addons::Addons),
    Serve(boot::Serve),
    Install(boot::Install),
    #[command(subcommand)]
    Export(boot::Export),
    Kubeconfig(secrets::Kubeconfig),
    Certs(secrets::Certs),
    Secrets(secrets::Secrets),
    Schema(manual::Schema),
    Completions(manual::Completions),
    Man(manual::Man),
}

fn run_command(command: Command, paths: &ProjectPaths) -> Result<()> {
    match command {
        Command::Init(args) => args.run_init(),
        Command::Build(args) => args.run_build(paths),
        Command::Render(args) => args.run_render(paths),
        Command::Check(args) => args.run_check(paths),
        Command::Show(args) => args.run_show(paths),
        Command::Explain(args) => args.run_explain(paths),
        Command::Vm(args) => args.run_vm(paths),
        Command::Fetch(args) => args.run_fetch(paths),
        Command::Pin(args) => args.run_pin(paths),
        Command::Sources(args) => args.run_sources(paths),
        Command::Audit(args) => args.run_audit(),
        Command::Diff(args) => args.run_diff(paths),
        Command::Push(args) => args.run_push(paths),
        Command::Addons(args) => args.run_addons(paths),
        Command::Serve(args) => args.run_serve(paths),
        Command::Install(args) => args.run_install(paths),
        Command::Export(args) => args.run_export(paths),
        Command::Kubeconfig(args) => args.run_kubeconfig(paths),
        Command::Certs(args) => args.run_certs(paths),
        Command::Secrets(args) => args.run_secrets(paths),
        Command::Schema(args) => args.run_schema(),
        Command::Completions(args) => args.run_completions(build_parser()),
        Command::Man(args) => args.run_man(build_parser()),
    }
}

/// Returns the argument parser of `firesteel` and its subcommands.
pub fn build_parser() -> clap::Command {
    Cli::command()
}

/// Runs the command in the process's arguments, and returns the exit code.
pub fn run_cli() -> ExitCode {
    let Cli { options, command } = Cli::parse();
    logging::init_logging(options.verbose);
    tracing::debug!("firesteel {}", env!("CARGO_PKG_VERSION"));
    let paths = ProjectPaths {
        site: options.site,
        secrets: options.secrets,
    };
    match run_command(command, &paths) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => output::report_failure(&error),
    }
}
