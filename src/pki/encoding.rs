//! PEM encoding.

/// Encodes `der` as a PEM block with the tag `label` and LF line endings.
pub(super) fn encode_pem(label: &str, der: impl Into<Vec<u8>>) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new(label, der), config)
}
