//! Parse results that configs share.

use super::certificate::{self, CertificateBundle};
use super::document::{self, ParsedDocuments};
use super::file_tree::ResourceCache;
use crate::cache::Cache;

#[derive(Default)]
pub struct ParseCache {
    pub resources: ResourceCache,
    ca_bundles: Cache<String, Option<CertificateBundle>>,
    documents: Cache<String, ParsedDocuments>,
}

impl ParseCache {
    /// The cached form of [`certificate::parse_certificates`].
    pub(super) fn parse_ca_bundle(&self, text: &str) -> Option<CertificateBundle> {
        self.ca_bundles
            .get_or_compute(text, || certificate::parse_certificates(text))
    }

    /// The cached form of [`document::parse_documents`].
    pub(super) fn parse_documents(&self, text: &str) -> ParsedDocuments {
        self.documents.get_or_compute(text, || document::parse_documents(text))
    }
}
