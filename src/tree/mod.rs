//! Untyped data with a source span for each value: parsing, merging, references and decoding.
//!
//! This module knows no site keys. Callers supply them as [`MergeRules`] and [`csv::ColumnRules`].

pub mod csv;
mod decode;
mod json;
mod merge;
mod node;
pub mod references;
mod spanned;
pub mod yaml;

pub use json::to_yaml;
pub use merge::{MergeRules, MergeStrategy, merge_nodes};
pub use node::{Entry, Node, Text, Value};
pub use spanned::{Spanned, TextOr};
#[cfg(test)]
pub use yaml::parse_test_yaml;
