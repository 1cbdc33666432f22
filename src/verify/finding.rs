//! The results of verification.

use serde::Serialize;

use super::location::{Location, Origin};
use super::rule_codes::Rule;
use crate::diagnostic::redact;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
    /// The configs do not determine whether the rule holds. This is not a violation.
    Unchecked,
}

impl Severity {
    /// Returns `Error` for a violation that `is_certain`, and `Warning` for one that is only probable.
    pub(super) fn from_certainty(is_certain: bool) -> Self {
        if is_certain { Self::Error } else { Self::Warning }
    }
}

/// A rule violation, or a rule that cannot be checked. The serialized keys are the JSON output of `audit`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Finding {
    pub rule: &'static str,
    pub severity: Severity,
    pub machine: String,
    #[serde(rename = "place")]
    pub location: Location,
    /// A flag without its dashes, a variable, or a dotted field path such as `livenessProbe.periodSeconds`.
    pub item: Option<String>,
    pub message: String,
    pub help: Option<String>,
    /// The second of two conflicting settings. Either one may be incorrect.
    pub related: Option<Related>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Related {
    pub machine: String,
    #[serde(rename = "place")]
    pub location: Location,
    pub item: Option<String>,
}

impl Finding {
    pub(super) fn set_help(&mut self, help: impl Into<String>) -> &mut Self {
        self.help = Some(help.into());
        self
    }

    pub(super) fn set_related(&mut self, machine_name: &str, origin: &Origin) -> &mut Self {
        self.related = Some(Related {
            machine: machine_name.into(),
            location: origin.location.clone(),
            item: origin.item.as_deref().map(String::from),
        });
        self
    }

    /// Attributes the finding to `machine_name` instead of the machine of the [`Report`].
    pub(super) fn set_machine(&mut self, machine_name: &str) -> &mut Self {
        self.machine = machine_name.into();
        self
    }
}

/// Collects findings, and attributes them to `machine_name`.
pub(super) struct Report<'a> {
    pub machine_name: &'a str,
    pub findings: Vec<Finding>,
}

impl<'a> Report<'a> {
    pub fn from_machine_name(machine_name: &'a str) -> Self {
        Self {
            machine_name,
            findings: Vec::new(),
        }
    }

    pub fn add_error(&mut self, rule: Rule, origin: &Origin, message: impl Into<String>) -> &mut Finding {
        self.add_finding(Severity::Error, rule, origin, message)
    }

    pub fn add_warning(&mut self, rule: Rule, origin: &Origin, message: impl Into<String>) -> &mut Finding {
        self.add_finding(Severity::Warning, rule, origin, message)
    }

    pub fn add_unchecked(&mut self, rule: Rule, origin: &Origin, message: impl Into<String>) {
        self.add_finding(Severity::Unchecked, rule, origin, message);
    }

    /// Adds a finding, with the credentials of URLs in `message` masked.
    pub fn add_finding(
        &mut self,
        severity: Severity,
        rule: Rule,
        origin: &Origin,
        message: impl Into<String>,
    ) -> &mut Finding {
        self.findings.push_mut(Finding {
            rule: rule.name,
            severity,
            machine: self.machine_name.into(),
            location: origin.location.clone(),
            item: origin.item.as_deref().map(String::from),
            message: redact::mask_credentials(&message.into()),
            help: None,
            related: None,
        })
    }
}
