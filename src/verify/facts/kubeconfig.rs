//! The server, CA and client certificate that a kubeconfig selects.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::analyzer::{ComponentAnalyzer, FileContents};
use super::certificate::Identity;
use super::document::{self, FieldAccess};
use super::endpoints::{Service, TlsCredentials};
use super::path::get_parent;
use super::placeholder::reject_placeholder;
use super::setting_value::SettingValue;
use crate::tree::Node;
use crate::verify::location::Origin;
use crate::verify::rule_codes::FILE_FORMAT;

pub struct Context<'a> {
    pub cluster: &'a Node,
    pub user: Option<&'a Node>,
}

pub fn select_current_context(kubeconfig: &Node) -> Option<Context<'_>> {
    let context = find_entry(kubeconfig, "context", kubeconfig.get_string("current-context"))?;
    Some(Context {
        cluster: find_entry(kubeconfig, "cluster", context.get_string("cluster"))?,
        user: find_entry(kubeconfig, "user", context.get_string("user")),
    })
}

/// Returns the context, cluster or user called `name`. A missing name equals the empty string.
fn find_entry<'a>(kubeconfig: &'a Node, kind: &str, name: Option<&str>) -> Option<&'a Node> {
    let name = name.unwrap_or_default();
    let mut entries = kubeconfig.get_list(&format!("{kind}s")).iter();
    let entry = entries.find(|entry| entry.get_string("name").unwrap_or_default() == name)?;
    entry.get_child(kind)
}

/// Records the connection of the kubeconfig in the flag `flag_name`. Returns its client certificate, if known.
pub fn analyze_kubeconfig_flag(analyzer: &mut ComponentAnalyzer, flag_name: &str) -> Option<Identity> {
    let flag = analyzer.process.get_known_flag(flag_name)?;
    analyze_kubeconfig(analyzer, &flag.value, &flag.origin)
}

/// Records the connection of the kubeconfig at `path`. Returns its client certificate, if known.
pub fn analyze_kubeconfig(analyzer: &mut ComponentAnalyzer, path: &str, origin: &Origin) -> Option<Identity> {
    let FileContents { text, file, .. } = analyzer.read_file(path, origin)?;
    // A kubeconfig with an embedded key is unique to its machine, so caching it would only evict other entries.
    let parsed = if text.contains("client-key-data") {
        document::parse_documents(&text)
    } else {
        analyzer.cache.parse_documents(&text)
    };
    let kubeconfig = document::take_first_document(parsed, &text, &file, analyzer.report)?;
    let Some(Context { cluster, user }) = select_current_context(&kubeconfig) else {
        let message = format!("{} has no current context that references a cluster", file.location);
        analyzer
            .report
            .add_error(FILE_FORMAT, &file.with_item("current-context"), message);
        return None;
    };
    let server_origin = file.with_item("server");
    let url = analyzer.parse_url(cluster.get_string("server").unwrap_or_default(), &server_origin)?;

    let directory = get_parent(path);
    let ca_file = read_file_field(analyzer, cluster, "certificate-authority", directory, &file);
    let trust_store = analyzer.parse_trust_store(ca_file);
    let [certificate_file, key_file] = ["client-certificate", "client-key"].map(|field| match user {
        Some(user) => read_file_field(analyzer, user, field, directory, &file),
        None => SettingValue::Absent,
    });
    let identity = analyzer.parse_identity(certificate_file, key_file);
    if let SettingValue::Known(trust_store) = &trust_store {
        analyzer
            .facts
            .cluster_ca_key
            .get_or_insert(trust_store.get_first_key_id());
    }

    let skips_verification = cluster.get_string("insecure-skip-tls-verify") == Some("true");
    let credentials = TlsCredentials {
        identity: identity.clone(),
        trust_store: if skips_verification {
            SettingValue::Unknown
        } else {
            trust_store
        },
    };
    let connection = analyzer.add_connection(Service::Api, url, credentials, &server_origin);
    if skips_verification || cluster.get_child("proxy-url").is_some() {
        connection.server_name = SettingValue::Unknown;
    } else if let Some(server_name) = cluster.parse_field("tls-server-name") {
        connection.server_name = SettingValue::Known(server_name);
    }
    identity.into_known()
}

/// Returns the decoded value of `FIELD-data` in `section`, or else the file at the path in `field`.
///
/// A relative path is resolved against `directory`, the parent of `kubeconfig_file` as the process sees it.
fn read_file_field<'a>(
    analyzer: &mut ComponentAnalyzer<'a, '_>,
    section: &Node,
    field: &str,
    directory: &str,
    kubeconfig_file: &Origin,
) -> SettingValue<FileContents<'a>> {
    let data_field = format!("{field}-data");
    if let Some(data) = section.get_string(&data_field) {
        let origin = kubeconfig_file.with_item(&data_field);
        let Ok(bytes) = BASE64_STANDARD.decode(data.replace(['\n', '\r'], "")) else {
            if !reject_placeholder(data, &origin, analyzer.report) {
                let message = format!("`{data_field}` in {} is not valid base64", origin.location);
                analyzer.report.add_error(FILE_FORMAT, &origin, message);
            }
            return SettingValue::Unknown;
        };
        return SettingValue::Known(FileContents {
            text: String::from_utf8_lossy_owned(bytes).into(),
            file: origin.clone(),
            origin,
        });
    }
    let absolute_path = match section.get_string(field) {
        None => return SettingValue::Absent,
        Some(path) if path.starts_with('/') => path.to_owned(),
        Some(path) => format!("{directory}/{path}"),
    };
    let contents = analyzer.read_indirect_file(&absolute_path, &kubeconfig_file.with_item(field));
    contents.map_or(SettingValue::Unknown, SettingValue::Known)
}
