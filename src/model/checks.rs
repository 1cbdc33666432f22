//! Checks across machines, which cannot be made on a single rendered config.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Display;
use std::hash::Hash;

use time::Date;

use super::cluster::Cluster;
use super::entry::MachineEntry;
use crate::diagnostic::{Diagnostic, Span};
use crate::site::cluster::Program;
use crate::site::versions::{MAX_RELEASE_FOR_STOCK_CONTAINERD, find_end_of_life};
use crate::site::{Arch, Origin, Site, Version};

/// Returns an error for each name, MAC or address that two machines share.
pub fn check_duplicates(entries: &[MachineEntry]) -> Vec<Diagnostic> {
    let name_errors = find_duplicate_values("name", entries, |entry| [(&*entry.name, &entry.name.span)]);
    let mac_errors = find_duplicate_values("MAC", entries, |entry| {
        entry.macs.iter().map(|mac| (mac.value, &mac.span))
    });
    let address_errors = find_duplicate_values("address", entries, |entry| {
        entry
            .iter_all_addresses()
            .map(|address| (address.addr(), &address.span))
    });
    [name_errors, mac_errors, address_errors].concat()
}

fn find_duplicate_values<'a, T: Eq + Hash + Display, I: IntoIterator<Item = (T, &'a Span)>>(
    attribute: &str,
    entries: &'a [MachineEntry],
    list_values: impl Fn(&'a MachineEntry) -> I,
) -> Vec<Diagnostic> {
    let mut first_uses = HashMap::<T, (&MachineEntry, &Span)>::with_capacity(entries.len());
    let mut errors = Vec::new();
    for entry in entries {
        for (value, span) in list_values(entry) {
            let Some(&(first_entry, first_span)) = first_uses.get(&value) else {
                first_uses.insert(value, (entry, span));
                continue;
            };
            if std::ptr::eq(first_entry, entry) {
                continue;
            }
            let error = Diagnostic::create_error(format!("two machines have the {attribute} {value}"))
                .with_label(span, format!("assigned to {}", entry.name))
                .with_label(first_span, format!("assigned to {}", first_entry.name))
                .with_help(format!("give each machine a unique {attribute}"));
            errors.push(error);
        }
    }
    errors
}

/// Returns an error for each program that `downloads` has on both architectures, but that has a single URL or digest.
pub fn check_download_architectures(cluster: &Cluster, downloads: &BTreeSet<(Program, Arch)>) -> Vec<Diagnostic> {
    let mut errors = Vec::new();
    for &program in Program::ALL {
        let is_used_on_every_arch = Arch::ALL.iter().all(|arch| downloads.contains(&(program, *arch)));
        if is_used_on_every_arch
            && let Ok(download) = cluster.sources.get_download(program, Arch::Amd64)
            && let Some(span) = &download.shared_arch_span
        {
            let message = format!("both amd64 and arm64 machines would download the same {program}");
            let error = Diagnostic::create_error(message)
                .with_label(span, "")
                .with_help("set `url` and `sha256` per architecture: {amd64: ..., arm64: ...}");
            errors.push(error);
        }
    }
    errors
}

/// `kubernetes_span` locates `cluster.kubernetes`.
pub fn collect_cluster_warnings(cluster: &Cluster, kubernetes_span: &Span) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    let member_count = cluster.etcd_members.len();
    if member_count.is_multiple_of(2)
        && let Some(last_member) = cluster.etcd_members.last()
    {
        let odd_count = member_count - 1;
        let message = format!("{member_count} etcd members tolerate no more failures than {odd_count}");
        let warning = Diagnostic::create_warning(message)
            .with_rule("etcd-even")
            .with_label(&last_member.name.span, "")
            .with_help("give the role `etcd` to an odd number of machines");
        warnings.push(warning);
    }
    let version = cluster.versions.kubernetes;
    if version.get_release() > MAX_RELEASE_FOR_STOCK_CONTAINERD {
        let (major, minor) = MAX_RELEASE_FOR_STOCK_CONTAINERD;
        let message = format!("the operating systems' containerd is not known to support Kubernetes {version}");
        let help =
            format!("use {major}.{minor}, or check containerd's support matrix for your image and waive this rule");
        let warning = Diagnostic::create_warning(message)
            .with_rule("containerd-old")
            .with_label(kubernetes_span, "")
            .with_help(help);
        warnings.push(warning);
    }
    warnings
}

/// Returns a warning for each profile that none of `entries` uses, if the file that names the cluster defines it.
/// An included file may hold profiles for other clusters.
pub fn check_unused_profiles(site: &Site, entries: &[MachineEntry]) -> Vec<Diagnostic> {
    let used_origins: HashSet<_> = entries.iter().flat_map(|entry| &entry.stack.shared).collect();
    let cluster_name = site.cluster.get_child("name");
    let cluster_file = cluster_name.map(|name| &name.span.get_source().path);
    let mut warnings = Vec::new();
    for (index, (name, profile)) in site.profiles.iter().enumerate() {
        let profile_file = &profile.name_span.get_source().path;
        if used_origins.contains(&Origin::Profile(index)) || Some(profile_file) != cluster_file {
            continue;
        }
        let help = match profile.layer.get_child("match") {
            Some(_) => "its `match` selects no machine: check the keys and values",
            None => "list it in a machine's `extends`, give it a `match`, or remove it",
        };
        let warning = Diagnostic::create_warning(format!("no machine uses the profile `{name}`"))
            .with_rule("unused-profile")
            .with_label(&profile.name_span, "")
            .with_help(help);
        warnings.push(warning);
    }
    warnings
}

/// Returns a warning at `span` if upstream support for `kubernetes` ended before `today`.
pub fn check_end_of_life(kubernetes: Version, span: &Span, today: Date) -> Option<Diagnostic> {
    let end_of_life = find_end_of_life(kubernetes).filter(|end_of_life| *end_of_life < today)?;
    let (major, minor) = kubernetes.get_release();
    let message = format!("Kubernetes {major}.{minor} reached its end of life on {end_of_life}");
    let help = format!(
        "it gets no security fixes; upgrade one minor version at a time, starting with `kubernetes: {major}.{}`",
        minor + 1
    );
    let warning = Diagnostic::create_warning(message)
        .with_rule("end-of-life")
        .with_label(span, "")
        .with_help(help);
    Some(warning)
}

#[cfg(test)]
mod tests {
    use time::macros::date;

    use super::*;
    use crate::tree::parse_test_yaml;

    #[test]
    fn warns_from_the_day_after_end_of_life() {
        let span = parse_test_yaml("kubernetes: 1.36").span;
        let has_warning = |minor, today| check_end_of_life(Version::from_parts(1, minor, 0), &span, today).is_some();
        assert!(!has_warning(36, date!(2027 - 06 - 28)));
        assert!(has_warning(36, date!(2027 - 06 - 29)));
        assert!(!has_warning(99, date!(2027 - 06 - 29)));
    }
}
