//! The code and summary of each rule.

#[derive(Clone, Copy, Debug)]
pub struct Rule {
    /// The code by which a site waives the rule. It must not change.
    pub name: &'static str,
    /// The condition that the rule requires.
    pub summary: &'static str,
}

/// Declares one constant for each rule, and [`RULES`].
macro_rules! declare_rules {
    ($($constant:ident = $name:literal: $summary:literal,)*) => {
        $(pub(super) const $constant: Rule = Rule { name: $name, summary: $summary };)*

        /// Every rule on configs, in the order of `docs/rules.md`.
        pub const RULES: &[Rule] = &[$($constant),*];
    };
}

declare_rules! {
    IGNITION = "ignition": "Ignition accepts the config and can apply it",
    READ_ONLY_PATH = "read-only-path": "No path is on a read-only or temporary file system",
    UNIT_SYNTAX = "unit-syntax": "systemd can load each unit",
    UNIT_INSTALL = "unit-install": "An enabled unit has an `[Install]` section",
    NEVER_STARTED = "never-started": "systemd or the kubelet starts each component",
    PLACEHOLDER = "placeholder": "No setting contains a template placeholder or an unset variable",
    NETWORK_FILE = "network-file": "Every address in a network file is valid",
    FILE_MISSING = "file-missing": "Every file that a component reads exists",
    FILE_UNMOUNTED = "file-unmounted": "Every file that a container reads is inside its mounts",
    FILE_ACCESS = "file-access": "Each file's owner and mode permit the required access",
    FILE_FORMAT = "file-format": "Manifests, config files, certificates and keys can be parsed",
    FLAG_UNKNOWN = "flag-unknown": "Every flag exists in the component's version",
    FLAG_VALUE = "flag-value": "Every flag has a value that the component accepts",
    FLAG_CONFLICT = "flag-conflict": "No flags are mutually exclusive, and no required flag is missing",
    LISTEN_ADDRESS = "listen-address": "A component binds and advertises only addresses of its machine",
    PORT_COLLISION = "port-collision": "No two listeners bind the same address and port",
    UNREACHABLE = "unreachable": "Every URL that a component connects to or advertises has a listener with the same scheme",
    PROBE_TARGET = "probe-target": "Every probe targets a listener and a path that accept its request",
    PROBE_TIMING = "probe-timing": "A probe detects a failure within one hour, and allows time for startup",
    CERTIFICATE_NAME = "certificate-name": "A certificate is valid for the requested host, or identifies the required user",
    CERTIFICATE_TRUST = "certificate-trust": "Each side of a connection trusts the other's certificate",
    CERTIFICATE_VALIDITY = "certificate-validity": "Every certificate in use is valid now and for at least 90 more days",
    KEY_MISMATCH = "key-mismatch": "Every private key matches its certificate or public key",
    ETCD_MEMBERSHIP = "etcd-membership": "All etcd members have the same member list and cluster token",
    ETCD_EXPOSED = "etcd-exposed": "etcd requires a client certificate on every non-loopback address",
    CLUSTER_AGREEMENT = "cluster-agreement": "Ranges, the DNS address, the domain and shared keys are consistent across machines",
    NODE_CLASH = "node-clash": "No two nodes have the same name, address or pod block",
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_rule_table_in_docs() {
        let docs = include_str!("../../docs/rules.md");
        let mut sections = docs.split("\n## ");
        let section = sections
            .find(|section| section.starts_with("Rules on configs"))
            .unwrap();
        let rows: Vec<_> = section.lines().filter(|line| line.starts_with("| `")).collect();
        assert_eq!(rows.len(), RULES.len());
        for (row, rule) in rows.iter().zip(RULES) {
            let expected_prefix = format!("| `{}` | {} |", rule.name, rule.summary);
            assert!(row.starts_with(&expected_prefix), "{row}");
        }
    }
}
