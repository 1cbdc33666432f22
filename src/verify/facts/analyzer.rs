//! The operations that the analysis of every component uses: loading files, certificates and URLs, and recording
//! listeners and connections.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};

use super::cache::ParseCache;
use super::certificate::{self, Identity, KeyId, PrivateKeyError, TrustStore};
use super::endpoints::{Listener, OutboundConnection, Service, TlsCredentials, Url};
use super::file_tree::FileTree;
use super::machine::Facts;
use super::placeholder::reject_placeholder;
use super::process::{FileReference, Flag, Process};
use super::setting_value::SettingValue;
use crate::site::Host;
use crate::verify::finding::{Report, Severity};
use crate::verify::location::Origin;
use crate::verify::rule_codes::{FILE_FORMAT, FLAG_CONFLICT, FLAG_VALUE, KEY_MISMATCH, LISTEN_ADDRESS};

/// The name of a flag, and its default value.
pub type FlagWithDefault<'a> = (&'a str, &'a str);

/// The contents of a file, or of a kubeconfig field that embeds a file.
pub struct FileContents<'a> {
    pub text: Cow<'a, str>,
    pub file: Origin,
    /// The setting that references `file`.
    pub origin: Origin,
}

/// Adds the facts of one `process` to `facts`.
pub struct ComponentAnalyzer<'a, 'r> {
    pub process: &'a Process,
    pub files: &'a FileTree<'a>,
    pub cache: &'a ParseCache,
    pub facts: &'a mut Facts,
    pub report: &'a mut Report<'r>,
    /// The subject of messages: the component, or a tool that runs with it.
    pub program_name: &'static str,
    /// Collects [`Process::indirect_files`].
    pub indirect_files: Vec<FileReference>,
    /// Caches the last private key by its file, because parsing is slow and a kubelet uses one key twice.
    last_private_key: Option<(Origin, KeyId)>,
}

impl<'a, 'r> ComponentAnalyzer<'a, 'r> {
    pub fn from_process(
        process: &'a Process,
        files: &'a FileTree<'a>,
        cache: &'a ParseCache,
        facts: &'a mut Facts,
        report: &'a mut Report<'r>,
    ) -> Self {
        Self {
            process,
            files,
            cache,
            facts,
            report,
            program_name: process.component.get_program_name(),
            indirect_files: Vec::new(),
            last_private_key: None,
        }
    }

    /// Returns the file that the process sees at `path`, which the setting at `origin` references.
    pub fn read_file(&self, path: &str, origin: &Origin) -> Option<FileContents<'a>> {
        let (text, file) = self.process.read_file(path, self.files)?;
        Some(FileContents {
            text: text.into(),
            file,
            origin: origin.clone(),
        })
    }

    /// Like [`Self::read_file`], for a `path` in another file. Adds `path` to `indirect_files`.
    pub fn read_indirect_file(&mut self, path: &str, origin: &Origin) -> Option<FileContents<'a>> {
        self.indirect_files.push(FileReference {
            path: path.into(),
            origin: origin.clone(),
        });
        self.read_file(path, origin)
    }

    pub fn read_flag_file(&self, flag_name: &str) -> SettingValue<FileContents<'a>> {
        let flag = self.process.get_flag(flag_name);
        flag.convert_known(|flag| self.read_file(&flag.value, &flag.origin))
    }

    pub fn load_trust_store(&mut self, flag_name: &str) -> SettingValue<TrustStore> {
        self.parse_trust_store(self.read_flag_file(flag_name))
    }

    pub fn parse_trust_store(&mut self, ca_file: SettingValue<FileContents>) -> SettingValue<TrustStore> {
        ca_file.convert_known(|contents| {
            let Some(ca_certificates) = self.cache.parse_ca_bundle(&contents.text) else {
                self.report_invalid_pem(&contents, "certificate");
                return None;
            };
            Some(TrustStore {
                ca_certificates,
                file: contents.file,
                origin: contents.origin,
            })
        })
    }

    /// Loads the certificate and the key in two flags, and reports a flag that is set without the other.
    pub fn load_identity(&mut self, certificate_flag: &str, key_flag: &str) -> SettingValue<Identity> {
        let process = self.process;
        for (name, other_name) in [(certificate_flag, key_flag), (key_flag, certificate_flag)] {
            if let Some(flag) = process.get_known_flag(name)
                && process.is_flag_absent(other_name)
            {
                let message = format!(
                    "{} has {} but no `--{other_name}`",
                    process.component,
                    flag.format_name()
                );
                self.report
                    .add_error(FLAG_CONFLICT, &process.origin.with_item(other_name), message)
                    .set_help("set both flags or neither");
            }
        }
        self.parse_identity(self.read_flag_file(certificate_flag), self.read_flag_file(key_flag))
    }

    /// Parses `certificate_file`, and reports a `key_file` that does not match it.
    pub fn parse_identity(
        &mut self,
        certificate_file: SettingValue<FileContents>,
        key_file: SettingValue<FileContents>,
    ) -> SettingValue<Identity> {
        let identity = certificate_file.convert_known(|contents| {
            let Some(chain) = certificate::parse_certificates(&contents.text) else {
                self.report_invalid_pem(&contents, "certificate");
                return None;
            };
            Some(Identity {
                chain,
                file: contents.file,
                origin: contents.origin,
            })
        });
        if let SettingValue::Known(key_file) = key_file
            && let Some(key_id) = self.parse_private_key(&key_file)
            && let SettingValue::Known(identity) = &identity
            && identity.get_leaf().key_id != key_id
        {
            let message = format!("the key in {} does not match {identity}", key_file.file.location);
            self.report
                .add_error(KEY_MISMATCH, &key_file.origin, message)
                .set_related(&self.facts.name, &identity.origin)
                .set_help("use the private key for which the certificate was issued");
        }
        identity
    }

    /// Returns the public key of the private key in `contents`, and reports a key that cannot be parsed.
    pub fn parse_private_key(&mut self, contents: &FileContents) -> Option<KeyId> {
        if let Some((file, key_id)) = &self.last_private_key
            && *file == contents.file
        {
            return Some(*key_id);
        }
        match certificate::parse_private_key(&contents.text) {
            Ok(key_id) => {
                self.last_private_key = Some((contents.file.clone(), key_id));
                return Some(key_id);
            }
            Err(PrivateKeyError::Missing) => self.report_invalid_pem(contents, "private key"),
            Err(PrivateKeyError::Unsupported) => {
                let message = format!(
                    "the key in {} is malformed, or is not RSA (2048 to 4096 bits), P-256, P-384 or Ed25519",
                    contents.file.location
                );
                let severity = if self.files.is_from_firesteel {
                    Severity::Warning
                } else {
                    Severity::Unchecked
                };
                self.report.add_finding(severity, KEY_MISMATCH, &contents.file, message);
            }
        }
        None
    }

    /// Reports that `contents` does not hold a valid `expected_object`, such as a certificate.
    pub fn report_invalid_pem(&mut self, contents: &FileContents, expected_object: &str) {
        if reject_placeholder(&contents.text, &contents.file, self.report) {
            return;
        }
        let message = format!(
            "{} requires a {expected_object}, but {} contains no valid one",
            self.program_name, contents.file.location
        );
        self.report
            .add_error(FILE_FORMAT, &contents.origin, message)
            .set_related(&self.facts.name, &contents.file)
            .set_help("use the PEM format, which starts with `-----BEGIN`");
    }

    /// Returns the URLs in `flag`, except Unix sockets. Reports the first invalid URL and returns `None`.
    pub fn parse_url_list(&mut self, flag: &Flag) -> Option<Vec<Url>> {
        let network_urls = flag.iter_items().filter(|item| !item.starts_with("unix"));
        network_urls.map(|item| self.parse_url(item, &flag.origin)).collect()
    }

    /// Parses `text`, and reports an invalid URL.
    pub fn parse_url(&mut self, text: &str, origin: &Origin) -> Option<Url> {
        if let Some((url, _)) = Url::parse_with_path(text) {
            return Some(url);
        }
        if !reject_placeholder(text, origin, self.report) {
            let text_without_credentials = text.rsplit('@').next().unwrap_or_default();
            let message = format!("{} has the invalid URL `{text_without_credentials}`", self.program_name);
            self.report
                .add_error(FLAG_VALUE, origin, message)
                .set_help("use the form https://HOST:PORT, with an IPv6 address in brackets");
        }
        None
    }

    /// Records a connection whose client is `program_name`.
    pub fn add_connection(
        &mut self,
        service: Service,
        url: Url,
        credentials: TlsCredentials,
        origin: &Origin,
    ) -> &mut OutboundConnection {
        let connection = OutboundConnection::from_url(self.program_name, service, url, credentials, origin);
        self.facts.connections.push_mut(connection)
    }

    /// Records the listener that `address_flag` and `port_flag` configure. Port 0 disables the listener.
    pub fn add_listener_from_flags(
        &mut self,
        service: Service,
        address_flag: FlagWithDefault,
        port_flag: FlagWithDefault,
        tls: Option<TlsCredentials>,
    ) {
        let [address_flag, port_flag] = [address_flag, port_flag]
            .map(|(name, default_value)| self.process.get_flag_or_default(name, default_value));
        if let (Some(address_flag), Some(port_flag)) = (address_flag, port_flag)
            && let (Ok(ip), Ok(port)) = (address_flag.value.parse(), port_flag.value.parse())
        {
            if port != 0 {
                self.add_listener(Listener {
                    service,
                    address: SocketAddr::new(ip, port),
                    tls,
                    requires_client_certificate: false,
                    address_origin: address_flag.origin,
                    port_origin: port_flag.origin,
                });
            }
        } else {
            self.facts.opaque_components.push(self.process.component);
        }
    }

    /// Records `listener`. For a container with its own network, records the published ports of `listener` instead.
    pub fn add_listener(&mut self, listener: Listener) {
        let Some(published_ports) = &self.process.launch.published_ports else {
            self.record_own_address(listener.address.ip(), "listens on", &listener.address_origin);
            self.facts.listeners.push(listener);
            return;
        };
        if listener.address.ip().is_loopback() {
            return;
        }
        for published in published_ports {
            if published.container_port == listener.address.port() {
                self.facts.listeners.push(Listener {
                    address: published.host_address,
                    ..listener.clone()
                });
            }
        }
    }

    /// Records that the component uses `ip` as an address of its machine, or reports that the machine lacks `ip`.
    ///
    /// `verb` describes the use in the message.
    pub fn record_own_address(&mut self, ip: IpAddr, verb: &str, origin: &Origin) {
        let network = &mut self.facts.network;
        let host = Host::Ip(ip);
        if network.excludes_address(ip, self.files) {
            let component = self.process.component;
            let message = format!(
                "{component} {verb} {ip}, which is not an address of {}",
                self.facts.name
            );
            let assigned_ips: Vec<_> = network
                .static_addresses
                .iter()
                .map(|net| net.addr().to_string())
                .collect();
            self.report
                .add_error(LISTEN_ADDRESS, origin, message)
                .set_help(format!("the network files assign {}", assigned_ips.join(" and ")));
        } else if !network.is_own_host(&host) && !network.virtual_addresses.contains(&ip) {
            network.advertised_hosts.push(host);
        }
    }
}
