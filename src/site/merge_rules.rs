//! The merge rules for site keys. One merge serves layers, `cluster` sections, Butane sections and snippets.
//!
//! The generic rules are in `tree/merge.rs`: maps merge key by key, lists append without duplicates, scalars replace,
//! null removes and `~key` replaces. This module adds the following. `docs/site.md` has the user's version.
//!
//! | Keys | Rule |
//! |---|---|
//! | `address`, `gateway`, the cluster's ranges, `contents` of a file, `key_file` | replace |
//! | a flag | replace, but concatenate if the flag is a set ([`get_set_syntax`]) |
//! | `files`, `directories`, `links` | merge by `path`; an item removes one of another kind with its `path` |
//! | `units`, `dropins`, `users`, `groups`, `raid`, `luks` | merge by `name` |
//! | `disks`, `filesystems` | merge by `device` |
//! | `partitions` | merge by `number`, or by `label` if `number` is absent or 0 |
//! | `tang` | merge by `url` |
//! | `routes` | merge by `to` and `metric`, or else with the only inherited route that has the same `to` |
//! | `options`, `mount_options`, `open_options`, `append` under `storage` | append, including duplicates |
//! | `contents` and `template` of a unit or drop-in | each removes the other |
//! | a list key with a single value | append, like a one-item list |
//!
//! A layer overrides an inherited item at most once. A second item with the same key stays a duplicate, which
//! `verify` reports.

use super::flag_sets::get_set_syntax;
use crate::tree::{Entry, MergeRules, MergeStrategy, Node, merge_nodes};

/// The lists under `storage` whose items share one namespace of paths.
pub const STORAGE_PATH_LISTS: [&str; 3] = ["files", "directories", "links"];

/// The rules in this module's documentation.
pub struct LayerMergeRules;

/// Merges `overlay` into `base` with [`LayerMergeRules`].
pub fn merge_layers(base: &Node, overlay: &Node) -> Node {
    merge_nodes(base, overlay, &LayerMergeRules)
}

/// Returns the key that identifies `item`, in the list at `path`, across layers: a file's path or a unit's name.
pub fn get_item_key<'a>(path: &[&str], item: &'a Node) -> Option<&'a str> {
    let get_field = |key| item.get_child(key).and_then(Node::as_str);
    match path {
        ["storage", "files" | "directories" | "links"] => get_field("path"),
        ["storage", "disks" | "filesystems"] => get_field("device"),
        ["storage", "disks", "partitions"] => match get_field("number") {
            None | Some("0") => get_field("label"),
            number => number,
        },
        ["storage", "raid" | "luks"] | ["passwd", _] | ["systemd", "units"] | ["systemd", "units", "dropins"] => {
            get_field("name")
        }
        ["storage", "luks", "clevis", "tang"] => get_field("url"),
        _ => None,
    }
}

impl MergeRules for LayerMergeRules {
    fn get_strategy(&self, path: &[&str]) -> MergeStrategy {
        match path {
            // The items may contain unresolved references, so `model` computes the set from them later.
            ["flags", component, flag] if get_set_syntax(component, flag).is_some() => MergeStrategy::Concatenate,

            ["address"]
            | ["flags", _, _]
            | ["network", "gateway"]
            | ["network", "interfaces", _, "address"]
            | ["cluster", "pod_cidr" | "service_cidr" | "node_range"]
            | ["storage", "files", "contents"]
            | ["storage", "luks", "key_file"] => MergeStrategy::Replace,

            ["network", "routes"] | ["network", "interfaces", _, "routes"] => MergeStrategy::CompositeKey {
                primary: "to",
                secondary: "metric",
            },

            ["roles" | "extends" | "ssh_keys" | "taints" | "ntp" | "snippets" | "waive"]
            | ["network", "dns" | "search" | "post_up"]
            | ["network", "interfaces", _, "bond", "members"]
            | ["proxy", "no_proxy"]
            | ["cluster", "extra_sans" | "addons"]
            | ["cluster", "etcd", "external", "endpoints"]
            | ["mounts" | "storage" | "systemd" | "passwd" | "kernel_arguments", _]
            | ["systemd", "units", "dropins"]
            | ["storage", "disks", "partitions"]
            | ["passwd", "users", "groups" | "ssh_authorized_keys"] => MergeStrategy::List,

            _ => MergeStrategy::ByType,
        }
    }

    fn get_item_key<'a>(&self, path: &[&str], item: &'a Node) -> Option<&'a str> {
        get_item_key(path, item)
    }

    /// Duplicates are significant in appended text and in command-line arguments, as in `-O a -O b`.
    fn allows_duplicates(&self, path: &[&str]) -> bool {
        matches!(
            path,
            ["storage", _, "options" | "mount_options" | "open_options" | "append"]
        )
    }

    fn filter_base_entry(&self, path: &[&str], entry: &Entry, overlay: &Node) -> Option<Entry> {
        match (path, &*entry.key) {
            (["systemd", "units", ..], "contents") if overlay.get_child("template").is_some() => None,
            (["systemd", "units", ..], "template") if overlay.get_child("contents").is_some() => None,
            (["storage"], key) if STORAGE_PATH_LISTS.contains(&key) && !entry.node.is_null() => {
                Some(remove_overridden_paths(entry, overlay))
            }
            _ => Some(entry.clone()),
        }
    }
}

/// Returns the list `entry` without the items whose `path` is in a different list of `overlay_storage`.
fn remove_overridden_paths(entry: &Entry, overlay_storage: &Node) -> Entry {
    let other_lists = STORAGE_PATH_LISTS.into_iter().filter(|list| *list != &*entry.key);
    let other_items = other_lists.flat_map(|list| overlay_storage.get_child_items(list));
    let overridden_paths: Vec<_> = other_items.map(|item| item.get_child("path")).collect();
    if overridden_paths.is_empty() {
        return entry.clone();
    }
    let mut items = entry.node.get_items().to_vec();
    items.retain(|item| !overridden_paths.contains(&item.get_child("path")));
    entry.with_node(Node::from_items(&entry.node.span, items))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tree::parse_test_yaml;

    #[track_caller]
    fn assert_merges(base: &str, overlay: &str, expected: &str) {
        assert_eq!(
            merge_layers(&parse_test_yaml(base), &parse_test_yaml(overlay)).to_json(),
            parse_test_yaml(expected).to_json()
        );
    }

    #[test]
    fn merges_maps_and_replaces_scalars() {
        assert_merges(
            "labels: {a: 1, b: 2}",
            "labels: {b: 3, c: 4}",
            "labels: {a: 1, b: 3, c: 4}",
        );
    }

    #[test]
    fn removes_key_for_null() {
        assert_merges("labels: {a: 1, b: 2}", "labels: {a: null}", "labels: {b: 2}");
    }

    #[test]
    fn appends_lists_without_duplicates() {
        assert_merges("ntp: [a, b]", "ntp: [b, c]", "ntp: [a, b, c]");
    }

    #[test]
    fn appends_single_value_like_list() {
        assert_merges("ntp: a", "ntp: b", "ntp: [a, b]");
    }

    #[test]
    fn replaces_addresses_gateways_and_flags() {
        let create_layer = |value| {
            format!("{{address: [{value}], network: {{gateway: [{value}]}}, flags: {{etcd: {{x: [{value}]}}}}}}")
        };
        assert_merges(&create_layer(1), &create_layer(2), &create_layer(2));
    }

    #[test]
    fn replaces_any_value_for_tilde_key() {
        assert_merges(
            "{ntp: [a], labels: {a: 1}}",
            "{~ntp: [b], ~labels: {b: 2}}",
            "{ntp: [b], labels: {b: 2}}",
        );
    }

    #[test]
    fn hides_later_defaults_after_tilde_key_or_null() {
        for first in ["~a: [2]", "a: null"] {
            let layers = merge_layers(&parse_test_yaml(first), &parse_test_yaml("a: [2]"));
            assert_eq!(
                merge_layers(&parse_test_yaml("a: [1]"), &layers),
                parse_test_yaml("a: [2]")
            );
        }
    }

    #[test]
    fn merges_files_by_path_and_replaces_contents() {
        assert_merges(
            "storage: {files: [{path: /a, mode: 384, contents: {template: t}}]}",
            "storage: {files: [{path: /a, contents: {inline: x}}, {path: /b}]}",
            "storage: {files: [{path: /a, mode: 384, contents: {inline: x}}, {path: /b}]}",
        );
    }

    #[test]
    fn replaces_file_with_link_at_same_path() {
        let links = "links: [{path: /a}]";
        assert_merges(
            "storage: {files: [{path: /a}]}",
            &format!("storage: {{{links}}}"),
            &format!("storage: {{files: [], {links}}}"),
        );
    }

    #[test]
    fn merges_units_and_dropins_by_name() {
        assert_merges(
            "systemd: {units: [{name: u, enabled: true, template: t, dropins: [{name: a, contents: x}]}]}",
            "systemd: {units: [{name: u, contents: c, dropins: [{name: a, contents: y}]}]}",
            "systemd: {units: [{name: u, enabled: true, contents: c, dropins: [{name: a, contents: y}]}]}",
        );
    }

    #[test]
    fn merges_routes_by_destination() {
        let create_layer = |via| format!("network: {{routes: [{{to: 10.0.0.0/8, via: {via}}}]}}");
        assert_merges(
            &create_layer("192.0.2.1"),
            &create_layer("192.0.2.2"),
            &create_layer("192.0.2.2"),
        );
    }

    #[test]
    fn distinguishes_routes_to_one_destination_by_metric() {
        let create_layer = |routes: &[(&str, u32)]| {
            let routes = routes
                .iter()
                .map(|(via, metric)| format!("{{to: 0.0.0.0/0, via: {via}, metric: {metric}}}"));
            format!("network: {{routes: [{}]}}", routes.collect::<Vec<_>>().join(", "))
        };
        let cases: [[&[(&str, u32)]; 3]; 4] = [
            [&[("a", 50)], &[("b", 100), ("c", 200)], &[("b", 100), ("c", 200)]],
            [&[("a", 200)], &[("b", 100), ("c", 200)], &[("c", 200), ("b", 100)]],
            [&[("a", 100), ("b", 200)], &[("c", 200)], &[("a", 100), ("c", 200)]],
            [
                &[("a", 100), ("b", 200)],
                &[("c", 300)],
                &[("a", 100), ("b", 200), ("c", 300)],
            ],
        ];
        for [base, overlay, expected] in cases {
            assert_merges(&create_layer(base), &create_layer(overlay), &create_layer(expected));
        }
    }
}
