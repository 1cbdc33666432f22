//! Merges an overlay tree into a base tree.
//!
//! For two values at the same path, the first applicable rule decides:
//!
//! 1. If the overlay's key is written `~key`, the overlay's value replaces the base's.
//! 2. If either value is null, the result is the overlay's value. A null stays in the result, and a value set over
//!    a null or a `~key` is marked as a replacement. Both therefore still hide a default that is merged in later.
//! 3. If [`MergeRules::get_strategy`] returns a strategy other than [`MergeStrategy::ByType`], it applies.
//! 4. Two lists merge as in [`MergeStrategy::List`].
//! 5. Two maps merge key by key. The base's keys keep their order, and new keys follow.
//!    [`MergeRules::filter_base_entry`] first removes what the overlay supersedes under another key.
//! 6. Otherwise the overlay's value replaces the base's.
//!
//! A path is the sequence of map keys from the root. List items add no component.

use super::node::{Entry, Node, Value};

/// How two non-null values at one path are combined. The list strategies treat a single value as a one-item list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MergeStrategy {
    /// Two lists or two maps merge. Any other overlay value replaces the base value.
    ByType,
    /// The overlay value replaces the base value.
    Replace,
    /// The overlay's items are appended to the base's, including duplicates.
    Concatenate,
    /// An overlay item with a key ([`MergeRules::get_item_key`]) merges into the first base item with that key.
    /// A base item is merged at most once, so a key that the overlay repeats stays a duplicate.
    /// An item without a key is omitted if the base has an equal item. All other items are appended.
    List,
    /// An overlay item merges into the base item with equal `primary` and `secondary` fields. Otherwise it merges
    /// into the only base item with an equal `primary` field, unless another overlay item matches that one exactly.
    /// A base item is merged at most once. All other items are appended.
    CompositeKey {
        primary: &'static str,
        secondary: &'static str,
    },
}

/// The schema-specific part of a merge. The default methods merge by type only.
pub trait MergeRules {
    fn get_strategy(&self, _path: &[&str]) -> MergeStrategy {
        MergeStrategy::ByType
    }

    /// Returns the key that identifies `item` in the list at `path`, if it has one.
    fn get_item_key<'a>(&self, _path: &[&str], _item: &'a Node) -> Option<&'a str> {
        None
    }

    /// Returns whether the list at `path` keeps an overlay item that equals a base item.
    fn allows_duplicates(&self, _path: &[&str]) -> bool {
        false
    }

    /// Returns the part of `entry`, in the base map at `path`, that other keys of the `overlay` map do not supersede.
    fn filter_base_entry(&self, _path: &[&str], entry: &Entry, _overlay: &Node) -> Option<Entry> {
        Some(entry.clone())
    }
}

/// Merges `overlay` into `base`. A merged list or map has the span of the overlay's.
pub fn merge_nodes(base: &Node, overlay: &Node, rules: &impl MergeRules) -> Node {
    let mut merger = Merger {
        rules,
        path: Vec::new(),
    };
    merger.merge_values(base, overlay)
}

struct Merger<'a, R> {
    rules: &'a R,
    path: Vec<&'a str>,
}

impl<'a, R: MergeRules> Merger<'a, R> {
    fn merge_values(&mut self, base: &Node, overlay: &'a Node) -> Node {
        if base.is_null() || overlay.is_null() {
            return overlay.clone();
        }
        match self.rules.get_strategy(&self.path) {
            MergeStrategy::Replace => overlay.clone(),
            MergeStrategy::Concatenate => {
                let items = base.get_items().iter().chain(overlay.get_items());
                Node::from_items(&overlay.span, items.cloned())
            }
            MergeStrategy::List => self.merge_lists(base, overlay),
            MergeStrategy::CompositeKey { primary, secondary } => {
                self.merge_by_composite_key(base, overlay, primary, secondary)
            }
            MergeStrategy::ByType => match (&base.value, &overlay.value) {
                (Value::List(_), Value::List(_)) => self.merge_lists(base, overlay),
                (Value::Map(_), Value::Map(_)) => self.merge_maps(base, overlay),
                _ => overlay.clone(),
            },
        }
    }

    fn merge_lists(&mut self, base: &Node, overlay: &'a Node) -> Node {
        let base_items = base.get_items();
        let mut items = base_items.to_vec();
        let mut is_merged = vec![false; base_items.len()];
        for item in overlay.get_items() {
            let Some(key) = self.rules.get_item_key(&self.path, item) else {
                if self.rules.allows_duplicates(&self.path) || !base_items.contains(item) {
                    items.push(item.clone());
                }
                continue;
            };
            let has_same_key = |base_item| self.rules.get_item_key(&self.path, base_item) == Some(key);
            match base_items.iter().position(has_same_key) {
                Some(index) if !is_merged[index] => {
                    items[index] = self.merge_maps(&base_items[index], item);
                    is_merged[index] = true;
                }
                _ => items.push(item.clone()),
            }
        }
        Node::from_items(&overlay.span, items)
    }

    fn merge_by_composite_key(&mut self, base: &Node, overlay: &'a Node, primary: &str, secondary: &str) -> Node {
        let (base_items, overlay_items) = (base.get_items(), overlay.get_items());
        let has_equal_field = |index: usize, item: &Node, key| base_items[index].get_child(key) == item.get_child(key);
        let has_exact_match = |index: usize| {
            let is_exact_match =
                |item| has_equal_field(index, item, primary) && has_equal_field(index, item, secondary);
            overlay_items.iter().any(is_exact_match)
        };

        let mut items = base_items.to_vec();
        let mut is_merged = vec![false; base_items.len()];
        for item in overlay_items {
            let mut candidates: Vec<usize> = (0..base_items.len()).collect();
            candidates.retain(|index| has_equal_field(*index, item, primary));
            if candidates.len() > 1 || candidates.iter().copied().any(has_exact_match) {
                candidates.retain(|index| has_equal_field(*index, item, secondary));
            }
            match candidates.into_iter().find(|index| !is_merged[*index]) {
                Some(index) if item.get_child(primary).is_some() => {
                    items[index] = self.merge_maps(&base_items[index], item);
                    is_merged[index] = true;
                }
                _ => items.push(item.clone()),
            }
        }
        Node::from_items(&overlay.span, items)
    }

    fn merge_maps(&mut self, base: &Node, overlay: &'a Node) -> Node {
        let filter_entry = |entry| self.rules.filter_base_entry(&self.path, entry, overlay);
        let mut entries: Vec<Entry> = base.get_entries().iter().filter_map(filter_entry).collect();
        let base_entry_count = entries.len();
        for entry in overlay.get_entries() {
            let mut base_entries = entries[..base_entry_count].iter_mut();
            match base_entries.find(|base_entry| base_entry.key == entry.key) {
                Some(base_entry) => *base_entry = self.merge_entries(base_entry, entry),
                None => entries.push(entry.clone()),
            }
        }
        Node::from_entries(&overlay.span, entries)
    }

    fn merge_entries(&mut self, base: &Entry, overlay: &'a Entry) -> Entry {
        if overlay.is_replacement {
            return overlay.clone();
        }
        self.path.push(&overlay.key);
        let node = self.merge_values(&base.node, &overlay.node);
        self.path.pop();
        Entry {
            is_replacement: base.is_replacement || base.node.is_null(),
            ..overlay.with_node(node)
        }
    }
}
