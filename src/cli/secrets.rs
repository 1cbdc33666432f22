//! `kubeconfig`, `certs`, `secrets import` and `secrets rename`.

use std::path::PathBuf;

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use time::Duration;

use super::duration::parse_duration;
use super::output::{self, Format};
use crate::pki::MAX_CREDENTIAL_VALIDITY_PERIOD;
use crate::project::{CredentialRequest, ListedCertificate, Project, ProjectPaths};
use crate::site::Name;

const IMPORT_EXAMPLE: &str = "Example:\n  firesteel secrets import ./pki";

/// Print a kubeconfig with a new credential
#[derive(clap::Args)]
#[command(after_help = "Example:\n  firesteel kubeconfig --user ann --group developers --ttl 30d")]
pub struct Kubeconfig {
    /// The user's name [default: kubernetes-admin]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    user: Option<String>,
    /// The user's group [default: none with --user, else kubeadm:cluster-admins]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// The certificate's validity period, such as 90m, 12h or 30d; the maximum is 365d
    #[arg(long, value_parser = parse_ttl, default_value = "365d")]
    ttl: Duration,
    /// Write the kubeconfig to this file, with mode 0600
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Kubeconfig {
    pub fn run_kubeconfig(self, paths: &ProjectPaths) -> Result<()> {
        let request = CredentialRequest {
            user: self.user,
            group: self.group,
            validity_period: self.ttl,
        };
        let mut project = Project::open_site(paths)?;
        let kubeconfig = project.issue_kubeconfig(&request)?;
        output::write_private_result(&project, self.output.as_deref(), kubeconfig)
    }
}

fn parse_ttl(text: &str) -> Result<Duration, String> {
    let ttl = parse_duration(text)?;
    if ttl > MAX_CREDENTIAL_VALIDITY_PERIOD {
        let max_days = MAX_CREDENTIAL_VALIDITY_PERIOD.whole_days();
        return Err(format!(
            "duration {text} exceeds the maximum of {max_days}d; a certificate cannot be revoked"
        ));
    }
    Ok(ttl)
}

/// List the CAs, and the certificates in the machines' configs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  firesteel certs cp1 --format json")]
pub struct Certs {
    /// The machines whose certificates to list [default: all]
    #[arg(value_name = "MACHINE")]
    machines: Vec<String>,
    /// The output format
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

impl Certs {
    pub fn run_certs(self, paths: &ProjectPaths) -> Result<()> {
        let certificates = Project::open_site(paths)?.list_certificates(&self.machines)?;
        match self.format {
            Format::Json => output::print_json(&certificates),
            Format::Text => {
                let header = ["MACHINE", "PATH", "SUBJECT", "EXPIRES", "NAMES"];
                let rows = certificates.into_iter().map(format_certificate_row);
                output::print_result(output::format_table(header, rows))
            }
        }
    }
}

fn format_certificate_row(listed: ListedCertificate) -> [String; 5] {
    let certificate = listed.certificate;
    [
        listed.machine.unwrap_or("-".into()),
        listed.path,
        certificate.subject,
        certificate.not_after.date().to_string(),
        certificate.names.join(", "),
    ]
}

/// Manage the secrets file
#[derive(clap::Args)]
#[command(after_help = IMPORT_EXAMPLE)]
pub struct Secrets {
    #[command(subcommand)]
    command: SecretsCommand,
}

#[derive(clap::Subcommand)]
enum SecretsCommand {
    /// Create the secrets from the CAs in a kubeadm PKI directory; never replaces existing keys
    #[command(after_help = IMPORT_EXAMPLE)]
    Import {
        /// A copy of /etc/kubernetes/pki
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
    /// Keep the keys after a change of `cluster.name`. Do not run it in a copy that is to become another cluster
    #[command(after_help = "Example:\n  firesteel secrets rename lab")]
    Rename {
        /// The previous value of `cluster.name`
        old_name: Name,
    },
}

impl Secrets {
    pub fn run_secrets(self, paths: &ProjectPaths) -> Result<()> {
        let mut project = Project::open_site(paths)?;
        match self.command {
            SecretsCommand::Import { directory } => {
                let generated_keys = project.import_keys(&directory)?;
                output::print_message(format_args!(
                    "Imported {} into {}. Back it up, and do not commit it.",
                    directory.display(),
                    project.secrets_path.display()
                ));
                if !generated_keys.is_empty() {
                    output::print_message(format_args!(
                        "Generated the missing keys: {}.",
                        generated_keys.join(", ")
                    ));
                }
            }
            SecretsCommand::Rename { old_name } => {
                let new_name = project.rename_cluster(&old_name)?;
                output::print_message(format_args!(
                    "Renamed `{old_name}` to `{new_name}`. Commit the lock, and run `firesteel push --all`."
                ));
            }
        }
        Ok(())
    }
}
