//! Checks that each end of a connection accepts the other's certificate, and that certificates are within their
//! validity period.

use time::{Duration, OffsetDateTime};

use crate::verify::facts::certificate::{Certificate, Identity, KeyUsage};
use crate::verify::facts::endpoints::{Listener, OutboundConnection, Service, TlsCredentials};
use crate::verify::facts::machine::Facts;
use crate::verify::facts::setting_value::SettingValue;
use crate::verify::finding::{Report, Severity};
use crate::verify::location::Origin;
use crate::verify::rule_codes::{CERTIFICATE_NAME, CERTIFICATE_TRUST, CERTIFICATE_VALIDITY};

/// A certificate that expires within this period gets a warning.
pub const EXPIRY_WARNING_PERIOD: Duration = Duration::days(90);

/// A `connection` of `client` that reaches a `listener` of `server`.
pub struct Handshake<'a> {
    pub client: &'a Facts,
    pub connection: &'a OutboundConnection,
    pub server: &'a Facts,
    pub listener: &'a Listener,
}

impl Handshake<'_> {
    pub fn check_certificates(&self, report: &mut Report) {
        let Some(server_credentials) = &self.listener.tls else {
            return;
        };
        match &server_credentials.identity {
            SettingValue::Known(identity) => {
                self.check_server_name(identity, report);
                check_key_usage(identity, KeyUsage::Server, self.server, report);
                self.check_server_issuer(identity, report);
            }
            SettingValue::Absent => self.check_self_signed_server(report),
            SettingValue::Unknown => {}
        }
        self.check_client_certificate(server_credentials, report);
    }

    /// A server without a configured certificate generates a self-signed one.
    fn check_self_signed_server(&self, report: &mut Report) {
        let OutboundConnection {
            service,
            client_name,
            credentials,
            ..
        } = self.connection;
        let SettingValue::Known(trust_store) = &credentials.trust_store else {
            return;
        };
        let message =
            format!("{service} has no certificate and generates a self-signed one, which {client_name} does not trust");
        let severity = Severity::from_certainty(self.server.is_from_firesteel);
        let origin = self.listener.address_origin.with_item("tls-cert-file");
        report
            .add_finding(severity, CERTIFICATE_TRUST, &origin, message)
            .set_machine(&self.server.name)
            .set_related(&self.client.name, &trust_store.origin);
    }

    fn check_server_name(&self, identity: &Identity, report: &mut Report) {
        let Self {
            client,
            connection,
            server,
            ..
        } = *self;
        let host = match &connection.server_name {
            SettingValue::Known(server_name) => server_name,
            SettingValue::Absent => &connection.url.host,
            SettingValue::Unknown => return,
        };
        if identity.get_leaf().matches_host(host) {
            return;
        }
        let message = format!(
            "{connection}, but {identity} on {} is not valid for {host}",
            server.name
        );
        let severity = Severity::from_certainty(server.is_from_firesteel || !connection.is_advertised);
        // The address of a kubelet is set in the config of its own node.
        let origin_machine = if connection.service == Service::Kubelet {
            server
        } else {
            client
        };
        report
            .add_finding(severity, CERTIFICATE_NAME, &connection.origin, message)
            .set_machine(&origin_machine.name)
            .set_related(&server.name, &identity.origin)
            .set_help(identity.get_leaf().describe_valid_hosts());
    }

    fn check_server_issuer(&self, identity: &Identity, report: &mut Report) {
        let Self {
            client,
            connection,
            server,
            ..
        } = *self;
        match &connection.credentials.trust_store {
            SettingValue::Known(trust_store) if !trust_store.trusts_identity(identity) => {
                let message = format!(
                    "{} trusts the CA in {}, which did not sign {identity} of {} on {}",
                    connection.client_name, trust_store.file.location, connection.service, server.name
                );
                report
                    .add_error(CERTIFICATE_TRUST, &trust_store.origin, message)
                    .set_machine(&client.name)
                    .set_related(&server.name, &identity.origin);
            }
            SettingValue::Absent => {
                let message = format!("{connection} without a CA file, so only the system's CAs are trusted");
                let severity = Severity::from_certainty(client.is_from_firesteel);
                report
                    .add_finding(severity, CERTIFICATE_TRUST, &connection.origin, message)
                    .set_machine(&client.name);
            }
            _ => {}
        }
    }

    fn check_client_certificate(&self, server_credentials: &TlsCredentials, report: &mut Report) {
        let Self {
            client,
            connection,
            server,
            listener,
        } = *self;
        let OutboundConnection {
            service, client_name, ..
        } = connection;
        let server_name = &server.name;
        match (&connection.credentials.identity, &server_credentials.trust_store) {
            (SettingValue::Known(identity), SettingValue::Known(trust_store)) => {
                check_key_usage(identity, KeyUsage::Client, client, report);
                if !trust_store.trusts_identity(identity) {
                    let message = format!(
                        "{service} on {server_name} trusts the CA in {}, \
                         which did not sign {identity} that {client_name} presents",
                        trust_store.file.location
                    );
                    report
                        .add_error(CERTIFICATE_TRUST, &identity.origin, message)
                        .set_machine(&client.name)
                        .set_related(server_name, &trust_store.origin);
                }
            }
            (SettingValue::Known(identity), SettingValue::Absent) if server.is_from_firesteel => {
                let message =
                    format!("{service} has no client CA, so it cannot authenticate {client_name} by {identity}");
                let origin = listener.address_origin.with_item("client-ca-file");
                report
                    .add_error(CERTIFICATE_TRUST, &origin, message)
                    .set_machine(server_name);
            }
            (SettingValue::Absent, _) if listener.requires_client_certificate => {
                let message =
                    format!("{connection} without a client certificate, but {service} on {server_name} requires one");
                report
                    .add_error(CERTIFICATE_TRUST, &connection.origin, message)
                    .set_machine(&client.name)
                    .set_related(server_name, &listener.address_origin);
            }
            _ => {}
        }
    }
}

/// Checks the extended key usage of `identity`, a certificate on `machine`.
fn check_key_usage(identity: &Identity, usage: KeyUsage, machine: &Facts, report: &mut Report) {
    if identity.get_leaf().allows_usage(usage) {
        return;
    }
    let (role, usage_name) = match usage {
        KeyUsage::Server => ("server", "serverAuth"),
        KeyUsage::Client => ("client", "clientAuth"),
    };
    let message = format!("{identity} is not valid for {role} authentication");
    report
        .add_error(CERTIFICATE_TRUST, &identity.origin, message)
        .set_machine(&machine.name)
        .set_related(&machine.name, &identity.file)
        .set_help(format!("the extended key usage must include {usage_name}"));
}

pub fn check_validity_periods(machine: &Facts, now: OffsetDateTime, report: &mut Report) {
    let mut credentials: Vec<&TlsCredentials> = Vec::new();
    credentials.extend(machine.listeners.iter().filter_map(|listener| listener.tls.as_ref()));
    credentials.extend(machine.connections.iter().map(|connection| &connection.credentials));
    credentials.extend(
        machine
            .api_server
            .iter()
            .map(|server| &server.kubelet_client_credentials),
    );

    let identities = credentials
        .iter()
        .filter_map(|tls| tls.identity.as_known())
        .chain(&machine.other_identities)
        .chain(machine.signing_ca.as_deref());
    for identity in identities {
        check_validity_period(identity.get_leaf(), &identity.file, now, report);
    }
    for trust_store in credentials.iter().filter_map(|tls| tls.trust_store.as_known()) {
        // During a rotation, a bundle contains both the old CA and the new one.
        let ca_certificates = trust_store.ca_certificates.iter();
        if let Some(newest_ca) = ca_certificates.max_by_key(|ca| (ca.not_before <= now, ca.not_after)) {
            check_validity_period(newest_ca, &trust_store.file, now, report);
        }
    }
}

fn check_validity_period(certificate: &Certificate, file: &Origin, now: OffsetDateTime, report: &mut Report) {
    let Certificate {
        not_before, not_after, ..
    } = *certificate;
    let (severity, status) = if not_after < now {
        (Severity::Error, format!("expired on {}", not_after.date()))
    } else if now < not_before {
        (Severity::Error, format!("is not valid before {}", not_before.date()))
    } else if not_after - now < EXPIRY_WARNING_PERIOD {
        (Severity::Warning, format!("expires on {}", not_after.date()))
    } else {
        return;
    };
    let message = format!("the certificate in {} {status}", file.location);
    report.add_finding(severity, CERTIFICATE_VALIDITY, file, message);
}
