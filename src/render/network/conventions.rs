//! Names and metrics that are the same for every network backend.

use crate::model::network::Link;

/// The names that the kernel and udev give to wired NICs.
pub(super) const WIRED_NIC_PATTERNS: [&str; 2] = ["en*", "eth*"];

/// The metric of the default route, static or leased. It is the lowest of its family, so that it takes precedence
/// over a fallback route, and over a lease on a NIC that the site omits.
pub(super) const IPV4_GATEWAY_METRIC: u32 = 0;
/// The lowest IPv6 metric: the kernel replaces 0 with 1024.
pub(super) const IPV6_GATEWAY_METRIC: u32 = 1;

/// Returns the name of `link` in file names. A declared name cannot start with `_`.
pub(super) fn get_file_stem(link: &Link) -> &str {
    link.name.as_deref().unwrap_or("_primary")
}
