//! The YAML reader and writer, references, and the merge.

#![no_main]

use firesteel::diagnostic::Source;
use firesteel::site::merge_layers;
use firesteel::tree::{self, Node, references, yaml};
use libfuzzer_sys::fuzz_target;

fuzz_target!(|text: &str| {
    match yaml::parse_document(Source::from_text("input.yaml", text)) {
        Ok(document) => check_document(&document),
        // Rendering slices the source by each span.
        Err(diagnostics) => drop(diagnostics.to_string()),
    }
});

fn check_document(document: &Node) {
    let json = document.to_json();
    let written = tree::to_yaml(&json);
    let reread = yaml::parse_document(Source::from_text("written.yaml", written.as_str()));
    let reread = reread.unwrap_or_else(|diagnostics| panic!("{diagnostics}\n{written}"));
    assert_eq!(reread.to_json(), json, "{written}");

    if let Err(diagnostics) =
        references::resolve_references(document, &|path, _| references::look_up_path(document, path))
    {
        drop(diagnostics.to_string());
    }
    if let [base, overlay, ..] = document.get_entries() {
        merge_layers(&base.node, &overlay.node);
    }
}
