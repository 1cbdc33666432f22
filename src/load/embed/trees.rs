//! Expands `storage.trees`: each local directory becomes files, directories and links.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::local_file::{decode_local_path, set_resource_data};
use crate::diagnostic::{Diagnostic, Diagnostics, Span};
use crate::ignition::butane::Tree;
use crate::load::input_reader::InputReader;
use crate::site::STORAGE_PATH_LISTS;
use crate::tree::{Entry, Node, Spanned, Value};

/// The limit for one tree, not counting its root.
const MAX_ENTRIES: usize = 10_000;

/// Returns `storage` with its `trees` replaced by items of `files`, `directories` and `links`.
pub fn expand_trees(storage: &Node, reader: &mut InputReader, diagnostics: &mut Diagnostics) -> Node {
    let Some(trees) = storage.get_child("trees") else {
        return storage.clone();
    };
    let mut lists = StorageLists(STORAGE_PATH_LISTS.map(|name| (name, storage.get_child_items(name).to_vec())));
    for tree in trees.get_items() {
        diagnostics.collect_errors(expand_tree(tree, reader, &mut lists));
    }
    let mut storage = storage.filter_keys(|key| key != "trees");
    for (name, items) in lists.0 {
        if !items.is_empty() {
            storage = storage.with_child(name, Node::from_items(&trees.span, items));
        }
    }
    storage
}

fn expand_tree(tree: &Node, reader: &mut InputReader, lists: &mut StorageLists) -> Result<(), Diagnostics> {
    tree.decode_as::<Tree>()?;
    let Some(local_path) = tree.get_child("local") else {
        let error = Diagnostic::create_error("this tree has no `local`")
            .with_label(&tree.span, "")
            .with_help("set `local` to the source directory");
        return Err(error.into());
    };
    let local_path = decode_local_path(local_path)?;
    let span = &local_path.span;
    let root = reader.resolve_path(&local_path);
    let local_entries = list_local_entries(&root).map_err(|error| {
        Diagnostic::create_error(format!("cannot read the directory {}: {error}", root.display())).with_label(span, "")
    })?;

    let get_mode = |key, default| {
        tree.get_child(key)
            .cloned()
            .unwrap_or_else(|| Node::from_literal(span, default))
    };
    // As in Butane, directories are listed only if the tree sets one of their attributes.
    let lists_directories = ["dir_mode", "user", "group"]
        .iter()
        .any(|key| tree.get_child(key).is_some());
    for LocalEntry { path_suffix, kind } in local_entries {
        let destination = create_destination_path(tree, &path_suffix);
        let mut fields = vec![Entry::from_node("path", destination.clone())];
        for key in ["user", "group"] {
            fields.extend(tree.get_child(key).map(|owner| Entry::from_node(key, owner.clone())));
        }
        let list_name = match kind {
            LocalEntryKind::Directory if !lists_directories => continue,
            LocalEntryKind::Directory => {
                fields.push(Entry::from_node("mode", get_mode("dir_mode", "0755")));
                "directories"
            }
            LocalEntryKind::Symlink { target } => {
                fields.push(Entry::from_node(
                    "target",
                    Node::from_literal(span, target.to_string_lossy()),
                ));
                "links"
            }
            LocalEntryKind::File { is_executable } => {
                let file_path = Spanned {
                    span: span.clone(),
                    value: format!("{local_path}{path_suffix}"),
                };
                let bytes = reader.read_referenced_bytes(&file_path)?;
                let empty_resource = Node::from_entries(span, []);
                let resource = lists.find_file_contents(&destination).unwrap_or(&empty_resource);
                let default_mode = if is_executable { "0755" } else { "0644" };
                fields.push(Entry::from_node("contents", set_resource_data(resource, span, &bytes)));
                fields.push(Entry::from_node("mode", get_mode("file_mode", default_mode)));
                "files"
            }
        };
        lists.add_item(list_name, Node::from_entries(span, fields), span)?;
    }
    Ok(())
}

/// Appends `path_suffix` to the `path` of `tree`. That `path` may contain references, but a file name is literal.
fn create_destination_path(tree: &Node, path_suffix: &str) -> Node {
    let base = tree.get_child("path").unwrap_or(tree);
    let prefix = base.as_str().unwrap_or_default().trim_end_matches('/');
    let is_root = prefix.is_empty() && path_suffix.is_empty();
    let path_suffix = if is_root { "/" } else { path_suffix };
    match &base.value {
        Value::Text(text) if !text.is_literal => {
            let escaped_suffix = path_suffix.replace("{{", r"\{{");
            Node::from_text(&base.span, format!("{prefix}{escaped_suffix}"))
        }
        _ => Node::from_literal(&base.span, format!("{prefix}{path_suffix}")),
    }
}

struct LocalEntry {
    /// The path relative to the root, with a leading `/`. It is empty for the root.
    path_suffix: String,
    kind: LocalEntryKind,
}

enum LocalEntryKind {
    Directory,
    File { is_executable: bool },
    Symlink { target: PathBuf },
}

/// Lists `root` and its descendants, depth first and sorted by name. Only `root` is followed if it is a symlink.
fn list_local_entries(root: &Path) -> io::Result<Vec<LocalEntry>> {
    tracing::debug!("listing {}", root.display());
    if !fs::metadata(root)?.is_dir() {
        return Err(ErrorKind::NotADirectory.into());
    }
    // `WalkDir::sort_by_file_name` would read a whole directory before the limit applies.
    let mut descendants = Vec::new();
    for result in WalkDir::new(root).min_depth(1) {
        if descendants.len() == MAX_ENTRIES {
            return Err(io::Error::other(format!(
                "it exceeds the limit of {MAX_ENTRIES} entries"
            )));
        }
        descendants.push(result.map_err(convert_walk_error)?);
    }
    descendants.sort_by(|left, right| left.relative_path().cmp(right.relative_path()));

    let mut entries = vec![LocalEntry {
        path_suffix: String::new(),
        kind: LocalEntryKind::Directory,
    }];
    for descendant in descendants {
        let Some(relative_path) = descendant.relative_path().to_str() else {
            return Err(io::Error::other(format!(
                "the name {:?} is not UTF-8",
                descendant.file_name()
            )));
        };
        entries.push(LocalEntry {
            path_suffix: format!("/{relative_path}"),
            kind: read_entry_kind(descendant.path())?,
        });
    }
    Ok(entries)
}

/// The `Display` of a walk error has its path but not its cause.
fn convert_walk_error(error: walkdir::Error) -> io::Error {
    match (error.path(), error.io_error()) {
        (Some(path), Some(cause)) => io::Error::new(cause.kind(), format!("{}: {cause}", path.display())),
        _ => error.into(),
    }
}

fn read_entry_kind(path: &Path) -> io::Result<LocalEntryKind> {
    let metadata = fs::symlink_metadata(path)?;
    if metadata.is_dir() {
        Ok(LocalEntryKind::Directory)
    } else if metadata.is_file() {
        let is_executable = metadata.permissions().mode() & 0o111 != 0;
        Ok(LocalEntryKind::File { is_executable })
    } else if metadata.is_symlink() {
        let target = fs::read_link(path)?;
        Ok(LocalEntryKind::Symlink { target })
    } else {
        Err(io::Error::other(format!(
            "{} is not a regular file, directory or symbolic link",
            path.display()
        )))
    }
}

/// The name and the items of each of [`STORAGE_PATH_LISTS`].
struct StorageLists([(&'static str, Vec<Node>); 3]);

impl StorageLists {
    /// Returns the `contents` of the item of `files` that has `path`.
    fn find_file_contents(&self, path: &Node) -> Option<&Node> {
        let (_, files) = self.0.iter().find(|(name, _)| *name == "files")?;
        let file = files.iter().find(|file| file.get_child("path") == Some(path))?;
        file.get_child("contents")
    }

    /// Adds `item`, from the tree at `tree_span`, to the list `list_name`.
    ///
    /// As in Butane, an existing item of that list with the same path overrides attributes such as the mode or owner.
    /// An existing item that has its own contents or target, or is in another list, is an error.
    fn add_item(&mut self, list_name: &str, mut item: Node, tree_span: &Span) -> Result<(), Diagnostic> {
        for (name, items) in &mut self.0 {
            let path = item.get_child("path");
            let Some(existing) = items.iter_mut().find(|existing| existing.get_child("path") == path) else {
                continue;
            };
            if *name != list_name || has_own_data(existing) {
                let message = format!("{} is defined twice", path.map_or_default(Node::describe_value));
                return Err(Diagnostic::create_error(message)
                    .with_label(tree_span, "by this tree")
                    .with_label(&existing.span, "and here")
                    .with_help("remove one of the definitions"));
            }
            for entry in existing.get_entries() {
                if &*entry.key != "contents" {
                    item = item.with_child(&entry.key, entry.node.clone());
                }
            }
            *existing = item;
            return Ok(());
        }
        if let Some((_, items)) = self.0.iter_mut().find(|(name, _)| *name == list_name) {
            items.push(item);
        }
        Ok(())
    }
}

/// Returns whether the file or link `item` specifies its contents or its target.
fn has_own_data(item: &Node) -> bool {
    let has_contents_key = |key: &str| item.get_descendant(["contents", key]).is_some();
    ["source", "inline", "template"].into_iter().any(has_contents_key) || item.get_child("target").is_some()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn format_listing_error(root: &Path) -> String {
        list_local_entries(root).err().unwrap().to_string()
    }

    #[test]
    fn lists_depth_first_and_follows_only_root_symlink() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().join("root");
        fs::create_dir_all(root.join("a")).unwrap();
        for path in ["a.txt", "a/z", "a-b"] {
            fs::write(root.join(path), "").unwrap();
        }
        symlink("a", root.join("link")).unwrap();
        symlink(&root, directory.path().join("alias")).unwrap();

        let entries = list_local_entries(&directory.path().join("alias")).unwrap();
        let paths: Vec<_> = entries.iter().map(|entry| entry.path_suffix.as_str()).collect();
        assert_eq!(paths, ["", "/a", "/a/z", "/a-b", "/a.txt", "/link"]);
        assert_eq!(format_listing_error(&root.join("a.txt")), "not a directory");
    }

    #[test]
    fn rejects_tree_over_entry_limit() {
        let directory = tempfile::tempdir().unwrap();
        let create_file = |index: usize| fs::write(directory.path().join(index.to_string()), "").unwrap();
        (0..MAX_ENTRIES).for_each(create_file);
        assert_eq!(list_local_entries(directory.path()).unwrap().len(), MAX_ENTRIES + 1);
        create_file(MAX_ENTRIES);
        assert_eq!(
            format_listing_error(directory.path()),
            "it exceeds the limit of 10000 entries"
        );
    }

    /// APFS cannot store such a name.
    #[cfg(target_os = "linux")]
    #[test]
    fn rejects_non_utf8_name() {
        use std::ffi::OsStr;
        use std::os::unix::ffi::OsStrExt;

        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join(OsStr::from_bytes(b"a\xff")), "").unwrap();
        assert_eq!(
            format_listing_error(directory.path()),
            r#"the name "a\xFF" is not UTF-8"#
        );
    }
}
