//! The reader of machine lists.

#![no_main]

use firesteel::diagnostic::Source;
use firesteel::site::MachineColumnRules;
use firesteel::tree::csv::parse_records;
use libfuzzer_sys::fuzz_target;

fuzz_target!(|text: &str| {
    if let Err(diagnostics) = parse_records(Source::from_text("input.csv", text), 100, &MachineColumnRules) {
        // Rendering slices the source by each span.
        drop(diagnostics.to_string());
    }
});
