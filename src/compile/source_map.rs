//! Maps a finding in a rendered config to the source span, in a site, profile or snippet, that causes it.

use std::collections::HashMap;
use std::sync::Arc;

use rayon::prelude::*;

use super::report::is_rule_waived;
use crate::diagnostic::{Diagnostic, Span};
use crate::model::{MachineEntry, SiteModel};
use crate::platform::{paths, units};
use crate::site::builtin;
use crate::site::layer::Component;
use crate::tree::{Entry, Node};
use crate::verify::{Finding, Location, PROBE_TIMINGS, Severity};

/// Converts `findings` to diagnostics, except those that a machine waives.
///
/// Unchecked findings are omitted, because a site's configs normally depend on external servers.
pub fn convert_findings(model: &SiteModel, mut findings: Vec<Finding>) -> Vec<Diagnostic> {
    findings.retain(|finding| finding.severity != Severity::Unchecked);
    if findings.is_empty() {
        return Vec::new();
    }
    let entries_by_name: HashMap<&str, _> = model.entries.iter().map(|entry| (&**entry.name, entry)).collect();
    findings
        .into_par_iter()
        .filter_map(|finding| convert_finding(finding, model, &entries_by_name))
        .collect()
}

fn convert_finding(
    finding: Finding,
    model: &SiteModel,
    entries_by_name: &HashMap<&str, &MachineEntry>,
) -> Option<Diagnostic> {
    let entry = entries_by_name.get(finding.machine.as_str())?;
    if is_rule_waived(entry, finding.rule) {
        return None;
    }
    let mut spans = Vec::from_iter(find_source_span(
        model,
        entry,
        &finding.location,
        finding.item.as_deref(),
    ));
    if let Some(related) = &finding.related
        && let Some(related_entry) = entries_by_name.get(related.machine.as_str())
    {
        if is_rule_waived(related_entry, finding.rule) {
            return None;
        }
        spans.extend(find_source_span(
            model,
            related_entry,
            &related.location,
            related.item.as_deref(),
        ));
        spans.dedup();
    }
    if spans.is_empty() {
        spans.push(entry.name.span.clone());
    }

    let mut diagnostic = match finding.severity {
        Severity::Error => Diagnostic::create_error(finding.message),
        Severity::Warning | Severity::Unchecked => Diagnostic::create_warning(finding.message),
    };
    diagnostic.labels = spans.into_iter().map(|span| (span, String::new())).collect();
    diagnostic.help = finding.help;
    let note = format!("found in {} on {}", finding.location, finding.machine);
    Some(diagnostic.with_rule(finding.rule).with_note(note))
}

/// Returns the source span that defines `item` at `location`, unless that span is in a built-in profile.
fn find_source_span(model: &SiteModel, entry: &MachineEntry, location: &Location, item: Option<&str>) -> Option<Span> {
    let merged_layers = &entry.stack.merged;
    let butane_entry = find_butane_entry(model, merged_layers, location);
    let span = if let (Some(butane_entry), Some(item)) = (butane_entry, item)
        && let Some(span) = find_item_span(butane_entry, item)
    {
        span
    } else if let Some(setting) = find_site_setting(model, merged_layers, location, item) {
        compute_setting_span(setting)
    } else {
        let butane_entry = butane_entry?;
        let identifier = butane_entry.get_child("path").or(butane_entry.get_child("name"));
        identifier.unwrap_or(butane_entry).span.clone()
    };
    (!builtin::contains_span(&span)).then_some(span)
}

/// Returns the Butane entry or section that defines `location`. Snippets take precedence over layers.
fn find_butane_entry<'a>(model: &SiteModel, merged_layers: &'a Node, location: &Location) -> Option<&'a Node> {
    let scope = model.create_scope(merged_layers);
    // Returns the last item of `list` in `parent` whose `key_field`, with references resolved, equals `key`.
    let find_list_item = |parent: &'a Node, list: &str, key_field: &str, key: &str| {
        parent.get_child_items(list).iter().rfind(|item| {
            let resolved_key = item.get_child(key_field).map(|node| scope.resolve_references(node));
            matches!(resolved_key, Some(Ok(node)) if node.as_str() == Some(key))
        })
    };
    let find_unit = |layer: &'a Node, name| find_list_item(layer.get_child("systemd")?, "units", "name", name);

    let snippets = merged_layers.get_child_items("snippets").iter().rev();
    snippets.chain([merged_layers]).find_map(|layer| match location {
        Location::Path(path) => {
            let storage = layer.get_child("storage")?;
            let mut lists = ["files", "directories", "links"].into_iter();
            lists.find_map(|list| find_list_item(storage, list, "path", path))
        }
        Location::Unit(name) => find_unit(layer, name),
        Location::DropIn { unit, name } => find_list_item(find_unit(layer, unit)?, "dropins", "name", name),
        Location::Section(keys) => layer.get_descendant(keys.iter().copied()),
    })
}

/// Returns the span of `item` in the contents of `butane_entry`, or else the span of its field `item`.
fn find_item_span(butane_entry: &Node, item: &str) -> Option<Span> {
    let inline_contents = butane_entry.get_descendant(["contents", "inline"]);
    if let Some(contents) = inline_contents.or(butane_entry.get_child("contents"))
        && let Some(span) = find_text_span(&contents.span, item)
    {
        return Some(span);
    }
    butane_entry.get_child(item).map(|field| field.span.clone())
}

/// Returns the span from the first occurrence of `item` in `contents` to the end of its value.
///
/// The segments of a dotted `item` are searched in order, and the span starts at the last one that occurs.
fn find_text_span(contents: &Span, item: &str) -> Option<Span> {
    let text = contents.get_text();
    let mut last_match = None;
    for segment in item.split('.') {
        let search_start = last_match.unwrap_or(0);
        if let Some(offset) = text[search_start..].find(segment) {
            last_match = Some(search_start + offset);
        }
    }
    let match_offset = last_match?;
    let line = text[match_offset..].split(['\n', '\\']).next()?;
    let setting = line.split(" --").next()?.trim_end();
    let start = contents.get_range().start + match_offset;
    Some(Span::from_range(contents.get_source(), start..start + setting.len()))
}

/// Returns the site key from which firesteel generates `item` at `location`.
fn find_site_setting<'a>(
    model: &'a SiteModel,
    merged_layers: &'a Node,
    location: &Location,
    item: Option<&str>,
) -> Option<&'a Entry> {
    if let Location::Path(path) = location {
        let field_path = item.unwrap_or_default();
        match &**path {
            paths::AUTHENTICATION_CONFIG => {
                return Some(find_deepest_entry(
                    merged_layers.get_entry("authentication_config")?,
                    field_path,
                ));
            }
            paths::KUBE_PROXY_ADDON => {
                return Some(find_deepest_entry(
                    model.cluster_node.get_entry("kube_proxy_config")?,
                    field_path,
                ));
            }
            paths::KUBELET_CONFIG => {
                let kubelet_config = merged_layers.get_entry("kubelet_config")?;
                let top_level_field = field_path.split('.').next()?;
                if kubelet_config.node.get_entry(top_level_field).is_some() {
                    return Some(find_deepest_entry(kubelet_config, field_path));
                }
            }
            _ => {}
        }
    }
    let component = get_configured_component(location)?;
    let item = item?;
    for section in ["flags", "env"] {
        if let Some(overrides) = merged_layers.get_descendant([section, component.as_str()])
            && let Some(entry) = overrides
                .get_entries()
                .iter()
                .rfind(|entry| entry.key.trim_start_matches('-') == item)
        {
            return Some(entry);
        }
    }
    find_probe_setting(merged_layers, component, item)
}

/// Returns the component whose settings firesteel writes to `location`.
fn get_configured_component(location: &Location) -> Option<Component> {
    match location {
        Location::Unit(name) => match &**name {
            units::KUBELET => Some(Component::Kubelet),
            units::ETCD | units::ETCD_PROBE => Some(Component::Etcd),
            _ => None,
        },
        Location::Path(path) => match &**path {
            paths::KUBELET_ENVIRONMENT_FILE | paths::KUBELET_CONFIG => Some(Component::Kubelet),
            paths::ETCD_ENVIRONMENT_FILE => Some(Component::Etcd),
            paths::APISERVER_MANIFEST => Some(Component::Apiserver),
            paths::CONTROLLER_MANAGER_MANIFEST => Some(Component::ControllerManager),
            paths::SCHEDULER_MANIFEST => Some(Component::Scheduler),
            _ => None,
        },
        Location::DropIn { .. } | Location::Section(_) => None,
    }
}

/// Returns the timing under `probes` that sets `item`. For any other probe field, returns the entry of `component`.
fn find_probe_setting<'a>(merged_layers: &'a Node, component: Component, item: &str) -> Option<&'a Entry> {
    let probe = merged_layers.get_child("probes")?.get_entry(component.as_str())?;
    if let Some(timing) = PROBE_TIMINGS.iter().find(|timing| item.ends_with(timing.field))
        && let Some(entry) = probe.node.get_entry(timing.site_key)
    {
        return Some(entry);
    }
    let is_probe_field = item.contains("Probe") || item.ends_with("Sec");
    is_probe_field.then_some(probe)
}

/// Follows the dotted `field_path` from `root`, and skips each segment that does not exist.
fn find_deepest_entry<'a>(root: &'a Entry, field_path: &str) -> &'a Entry {
    let mut entry = root;
    for segment in field_path.split('.') {
        entry = entry.node.get_entry(segment).unwrap_or(entry);
    }
    entry
}

/// Returns the span of the key and the value of `setting`, or of only the key if a reference supplies the value.
fn compute_setting_span(setting: &Entry) -> Span {
    let key = &setting.key_span;
    let value = &setting.node.span;
    let is_same_source = Arc::ptr_eq(key.get_source(), value.get_source());
    if is_same_source && key.get_range().end <= value.get_range().start {
        Span::from_range(key.get_source(), key.get_range().start..value.get_range().end)
    } else {
        key.clone()
    }
}
