//! Template placeholders that were never substituted.
//!
//! Only settings with a known syntax are searched, because scripts and manifests use the same characters validly.

use crate::verify::finding::{Report, Severity};
use crate::verify::location::Origin;
use crate::verify::rule_codes::PLACEHOLDER;

const OPENING_DELIMITERS: [&str; 6] = ["${", "{{", "{%", "%{", "<no value>", "%!"];
const MAX_QUOTED_BYTES: usize = 40;

/// Returns the first placeholder in `text`. An unclosed placeholder is truncated, so that it exposes no other setting.
pub fn find_placeholder(text: &str) -> Option<&str> {
    let suffix = text
        .match_indices(['$', '{', '%', '<'])
        .map(|(start, _)| &text[start..])
        .find(|suffix| OPENING_DELIMITERS.iter().any(|delimiter| suffix.starts_with(delimiter)))?;
    let truncated = &suffix[..suffix.floor_char_boundary(MAX_QUOTED_BYTES)];
    let line = truncated.lines().next()?;
    let Some(closing_index) = line.find(['}', '>']) else {
        return Some(line);
    };
    let has_second_brace = line[closing_index + 1..].starts_with('}');
    Some(&line[..closing_index + 1 + usize::from(has_second_brace)])
}

/// Reports an error if `text`, the value of the setting at `origin`, contains a placeholder. Returns whether it does.
pub fn reject_placeholder(text: &str, origin: &Origin, report: &mut Report) -> bool {
    let Some(placeholder) = find_placeholder(text) else {
        return false;
    };
    let setting_name = match &origin.item {
        Some(item) => format!("`{item}`"),
        None => origin.location.to_string(),
    };
    report_placeholder(Severity::Error, placeholder, &setting_name, origin, report);
    true
}

/// Reports that the setting or file `container_name` contains `placeholder`.
pub fn report_placeholder(
    severity: Severity,
    placeholder: &str,
    container_name: &str,
    origin: &Origin,
    report: &mut Report,
) {
    let message = format!("unresolved placeholder `{placeholder}` in {container_name}");
    let help = "the machine does not substitute placeholders: write the value, \
                or in a site a reference such as {{params.name}}";
    report
        .add_finding(severity, PLACEHOLDER, origin, message)
        .set_help(help);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_closed_and_unclosed_placeholders() {
        assert_eq!(find_placeholder("https://${host}:2379"), Some("${host}"));
        assert_eq!(find_placeholder("a {{ .ip }} b"), Some("{{ .ip }}"));
        assert_eq!(find_placeholder("${_param:resolver\nsecret"), Some("${_param:resolver"));
        assert_eq!(find_placeholder("{\"a\": {\"b\": \"$1 5%\"}}"), None);
    }
}
