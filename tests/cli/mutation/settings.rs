//! Mutants with one incorrect address, port, scheme or path.

use std::net::IpAddr;
use std::ops::Range;

use firesteel::ignition::Config;

use super::fixture::{Mutant, MutationKind, replace_contents};
use crate::support::read_config_text;

/// The units and files to mutate, each with the substrings that select its lines.
const MUTATED_LINES: [(&str, &[&str]); 18] = [
    ("kubelet.service", &["ExecStart=", "--"]),
    ("etcd.service", &["ExecStart", "--", "EnvironmentFile=/"]),
    ("firesteel-etcd-probe.service", &["ExecStart="]),
    ("/etc/etcd/members.env", &[""]),
    (
        "/etc/firesteel/etcd/settings",
        &["peer_url", "client_url", "ca=", "cert=", "key="],
    ),
    ("/var/lib/kubelet/config.yaml", &["- ", "File:", "Endpoint:"]),
    ("/etc/kubernetes/kubelet.conf", &[""]),
    ("/etc/kubernetes/admin.conf", &["server:"]),
    ("/etc/kubernetes/controller-manager.conf", &["server:"]),
    ("/etc/kubernetes/scheduler.conf", &["server:"]),
    ("/etc/kubernetes/manifests/kube-apiserver.yaml", &[""]),
    ("/etc/kubernetes/manifests/kube-controller-manager.yaml", &[""]),
    ("/etc/kubernetes/manifests/kube-scheduler.yaml", &[""]),
    ("/etc/kubernetes/apiserver/authentication.yaml", &["/livez", "/readyz"]),
    (
        "/etc/kubernetes/addons/10-kube-proxy.yaml",
        &["server:", "clusterCIDR:"],
    ),
    ("/etc/kubernetes/addons/20-coredns.yaml", &["clusterIP:"]),
    ("/etc/cni/net.d/10-routed.conflist", &["subnet"]),
    ("/etc/keepalived/keepalived.conf", &["  192.0.2.10"]),
];

/// Substrings of lines that accept any value: an identifier, and paths that are created on demand.
const IGNORED_LINES: [&str; 7] = [
    "chown",
    "service-account-issuer",
    "data-dir",
    "wal-dir",
    "plugin-dir",
    "/var/log/",
    "volumeplugins",
];

const REPLACEMENTS_BY_SCHEME: [(&str, &str); 3] = [("https", "http"), ("http", "https"), ("HTTPS", "HTTP")];

pub fn generate_setting_mutants(config: &Config) -> Vec<Mutant> {
    let mut targets = MUTATED_LINES.to_vec();
    targets.retain(|(location, _)| config.find_unit(location).is_some() || config.find_file(location).is_some());
    for file in &config.storage.files {
        if file.path.ends_with(".network") || file.path.ends_with(".nmconnection") {
            targets.push((&file.path, &["Address=", "address1="]));
        }
    }

    let mut mutants = Vec::new();
    for (location, selectors) in targets {
        let text = read_config_text(config, location);
        for line in text.lines().filter(|line| is_mutated_line(line, selectors)) {
            for (kind, original, replacement) in list_replacements(line) {
                let mut mutated_text = text.clone();
                mutated_text.replace_range(find_substring_range(&text, original), &replacement);
                mutants.push(Mutant {
                    kind,
                    description: format!(
                        "{location}: `{original}` replaced with `{replacement}` in `{}`",
                        line.trim()
                    ),
                    config: replace_contents(config, location, mutated_text),
                });
            }
        }
    }
    mutants
}

fn is_mutated_line(line: &str, selectors: &[&str]) -> bool {
    let contains_any = |substrings: &[&str]| substrings.iter().any(|substring| line.contains(substring));
    contains_any(selectors) && !contains_any(&IGNORED_LINES) && !line.trim_start().starts_with('#')
}

/// Returns the byte range of `slice`, which must borrow from `text`.
fn find_substring_range(text: &str, slice: &str) -> Range<usize> {
    text.substr_range(slice).unwrap().into()
}

/// Returns each address, port, scheme and path in `line` as a slice of `line`, with an incorrect replacement.
fn list_replacements(line: &str) -> Vec<(MutationKind, &str, String)> {
    let mut replacements = Vec::new();
    let is_separator = |character: char| !character.is_ascii_alphanumeric() && !"./-_".contains(character);
    for word in line.split(is_separator).filter(|word| !word.is_empty()) {
        let preceding_text = &line[..find_substring_range(line, word).start];
        let relative_word = word.trim_start_matches('/');
        let first_segment = relative_word.split('/').next().unwrap_or_default();
        if first_segment.parse::<IpAddr>().is_ok() {
            let is_range = relative_word.contains('/') && !preceding_text.ends_with(':');
            let address = if is_range { "172.30.0.0" } else { "192.0.2.99" };
            replacements.push((MutationKind::Address, first_segment, address.into()));
        } else if let Ok(port @ 1025..) = first_segment.parse::<u16>()
            && (preceding_text.ends_with(':') || preceding_text.contains("port"))
        {
            replacements.push((MutationKind::Port, first_segment, (port + 100).to_string()));
            if let Some(path) = word.strip_prefix(first_segment)
                && path.len() > 1
            {
                replacements.push((MutationKind::Path, path, format!("{path}x")));
            }
        } else if let Some((_, other_scheme)) = REPLACEMENTS_BY_SCHEME.into_iter().find(|(scheme, _)| *scheme == word) {
            replacements.push((MutationKind::Scheme, word, other_scheme.into()));
        } else if word.starts_with('/') && word != "/usr/bin/bash" {
            replacements.push((MutationKind::Path, word, format!("{word}x")));
        }
    }
    replacements
}
