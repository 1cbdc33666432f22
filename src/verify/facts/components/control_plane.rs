//! The settings that the API server, the controller manager and the scheduler have in common.

use ipnet::IpNet;

use crate::verify::facts::analyzer::{ComponentAnalyzer, FlagWithDefault};
use crate::verify::facts::endpoints::{Service, TlsCredentials};
use crate::verify::facts::machine::{SettingRole, SharedSettingKind};
use crate::verify::facts::setting_value::SettingValue;
use crate::verify::schema::Release;

pub const SERVICE_RANGE_FLAG: &str = "service-cluster-ip-range";

pub fn add_secure_listener(analyzer: &mut ComponentAnalyzer, service: Service, default_port: &str) {
    let process = analyzer.process;
    let mut identity = analyzer.load_identity("tls-cert-file", "tls-private-key-file");
    let selects_certificate_by_sni = process.get_known_flag("tls-sni-cert-key").is_some();
    let uses_certificate_directory = identity.is_absent() && process.get_known_flag("cert-dir").is_some();
    if selects_certificate_by_sni || uses_certificate_directory {
        identity = SettingValue::Unknown;
    }
    let tls = TlsCredentials {
        identity,
        trust_store: analyzer.load_trust_store("client-ca-file"),
    };
    analyzer.add_listener_from_flags(
        service,
        ("bind-address", "0.0.0.0"),
        ("secure-port", default_port),
        Some(tls),
    );
}

/// Records the plain HTTP listener of releases before `removed_in`.
pub fn add_insecure_listener(
    analyzer: &mut ComponentAnalyzer,
    service: Service,
    address_flag: FlagWithDefault,
    port_flag: FlagWithDefault,
    removed_in: Release,
) {
    let (port_flag_name, _) = port_flag;
    let has_listener = match analyzer.process.launch.release {
        Some(release) => release < removed_in,
        None => analyzer.process.get_known_flag(port_flag_name).is_some(),
    };
    if has_listener {
        analyzer.add_listener_from_flags(service, address_flag, port_flag, None);
    }
}

/// Records the CIDR ranges in the flag `flag_name` as a shared setting, and returns them.
pub fn record_ranges(
    analyzer: &mut ComponentAnalyzer,
    flag_name: &str,
    kind: SharedSettingKind,
    role: SettingRole,
) -> Option<Vec<IpNet>> {
    let flag = analyzer.process.get_known_flag(flag_name)?;
    let mut ranges = Vec::new();
    for item in flag.iter_items() {
        ranges.push(item.parse::<IpNet>().ok()?.trunc());
    }
    analyzer.facts.add_shared_setting(kind, role, &ranges, &flag.origin);
    Some(ranges)
}

/// Records the private key in the flag `flag_name` as a key that signs service account tokens.
pub fn record_token_signing_key(analyzer: &mut ComponentAnalyzer, flag_name: &str) {
    if let SettingValue::Known(contents) = analyzer.read_flag_file(flag_name)
        && let Some(key_id) = analyzer.parse_private_key(&contents)
    {
        analyzer.facts.token_signing_keys.push((key_id, contents.origin));
    }
}
