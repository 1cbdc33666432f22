//! The `export` command.

use std::net::{SocketAddr, SocketAddrV4};
use std::path::PathBuf;

use anyhow::Result;
use url::Url;

use super::options::{IpxeOption, parse_server_address};
use crate::artifacts::images;
use crate::cli::output::{self, format_count};
use crate::project::ProjectPaths;
use crate::provision::dnsmasq::{self, DnsmasqMode};
use crate::provision::matchbox::{self, MatchboxOptions};

/// Generate configuration for an existing DHCP or boot server
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  firesteel export dnsmasq --server 192.0.2.2:8080")]
pub enum Export {
    Dnsmasq(ExportDnsmasq),
    Matchbox(ExportMatchbox),
}

/// Print address reservations and boot options for dnsmasq
#[derive(clap::Args)]
#[command(after_help = "Example:\n  firesteel export dnsmasq --server 192.0.2.2:8080 > /etc/dnsmasq.d/lab.conf")]
pub struct ExportDnsmasq {
    /// The address of the boot server: `firesteel serve` or Matchbox
    #[arg(long, value_name = "ADDR:PORT")]
    server: SocketAddrV4,
    /// Print the proxyDHCP configuration that `serve --proxy-dhcp` uses instead
    #[arg(long)]
    proxy_dhcp: bool,
    #[command(flatten)]
    ipxe: IpxeOption,
}

/// Write groups, profiles and Ignition configs for Matchbox
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  firesteel export matchbox -o /var/lib/matchbox --url http://192.0.2.3:8080 --server 192.0.2.2:8080"
)]
pub struct ExportMatchbox {
    /// Matchbox's data directory; unrelated files in it are not modified
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// The URL at which machines reach Matchbox
    #[arg(long, value_parser = parse_base_url)]
    url: String,
    /// The address of the `firesteel serve` from which armed machines fetch their keys
    #[arg(long, value_name = "ADDR:PORT", value_parser = parse_server_address, required_unless_present = "expose_keys")]
    server: Option<SocketAddr>,
    /// Include the keys in the files instead; Matchbox serves them without authentication
    #[arg(long, conflicts_with = "server")]
    expose_keys: bool,
}

impl Export {
    pub fn run_export(self, paths: &ProjectPaths) -> Result<()> {
        match self {
            Self::Dnsmasq(arguments) => arguments.export_dnsmasq(paths),
            Self::Matchbox(arguments) => arguments.export_matchbox(paths),
        }
    }
}

impl ExportDnsmasq {
    fn export_dnsmasq(self, paths: &ProjectPaths) -> Result<()> {
        let mode = if self.proxy_dhcp {
            DnsmasqMode::ProxyDhcp
        } else {
            DnsmasqMode::Reservations
        };
        let config = self.ipxe.into_dnsmasq_config(self.server);
        output::print_result(dnsmasq::export_config(paths, &config, mode)?)
    }
}

impl ExportMatchbox {
    fn export_matchbox(self, paths: &ProjectPaths) -> Result<()> {
        // clap ensures that `server` is `None` exactly if `expose_keys` is set.
        let options = MatchboxOptions {
            data_directory: self.output,
            base_url: self.url,
            config_server: self.server,
        };
        let result = matchbox::export_profiles(paths, &options)?;
        for error in &result.precondition_errors {
            output::print_message(format_args!("Skipped a machine: {}.", error.message));
        }
        output::print_message(format_args!(
            "Wrote {} to {}.",
            format_count(result.profile_count, "profile"),
            options.data_directory.display()
        ));
        if let Some(image) = result.missing_image {
            output::print_message(format_args!(
                "Matchbox's assets have no {image}: run `firesteel fetch`, and copy the images from {}.",
                images::find_cache_directory()?.display()
            ));
        }
        Ok(())
    }
}

/// Returns the origin of `text`. Boot scripts contain it unescaped, so it must have no quote or `$`.
fn parse_base_url(text: &str) -> Result<String, &'static str> {
    const ERROR: &str = "expected only a scheme, a host and a port, such as http://192.0.2.3:8080";
    let url = Url::parse(text).map_err(|_| ERROR)?;
    let origin = url.origin().ascii_serialization();
    let is_http = matches!(url.scheme(), "http" | "https");
    let is_origin_only = url.as_str() == format!("{origin}/");
    if !is_http || !is_origin_only || origin.contains(['$', '\'', '"']) {
        return Err(ERROR);
    }
    Ok(origin)
}
