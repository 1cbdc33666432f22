//! `kubeconfig` and `certs`: issue a user's credential, and list the cluster's certificates.

use anyhow::{Result, ensure};
use serde::Serialize;
use time::{Duration, OffsetDateTime};

use super::open::Project;
use crate::compile::{Compiled, CompiledMachine, Compiler};
use crate::diagnostic::Diagnostics;
use crate::pki::{ADMIN_GROUP, ADMIN_USER, Ca, Certificate};

pub struct CredentialRequest {
    /// Defaults to [`ADMIN_USER`].
    pub user: Option<String>,
    /// Defaults to [`ADMIN_GROUP`] if `user` is `None`, and to no group otherwise.
    pub group: Option<String>,
    pub validity_period: Duration,
}

/// The field names are keys in the JSON output of `certs`.
#[derive(Serialize)]
pub struct ListedCertificate {
    /// `None` for a CA.
    pub machine: Option<String>,
    /// The path on the machine, or a CA's key in secrets.yaml.
    pub path: String,
    #[serde(flatten)]
    pub certificate: Certificate,
}

impl Project {
    /// Returns a kubeconfig with a new key and certificate.
    pub fn issue_kubeconfig(&mut self, request: &CredentialRequest) -> Result<String> {
        // No machine is rendered, so that an error in one machine does not lock the administrator out.
        let site = self.compile_site(|_| Ok(Compiled::from_output(())))?;
        let (user, group) = match (request.user.as_deref(), request.group.as_deref()) {
            (Some(user), group) => (user, group),
            (None, group) => (ADMIN_USER, group.or(Some(ADMIN_GROUP))),
        };
        let now = OffsetDateTime::now_utc();
        let ca_expiry = site.secrets.get_authority(Ca::Cluster).get_not_after();
        ensure!(ca_expiry > now, "the cluster CA expired on {}", ca_expiry.date());
        if ca_expiry < now + request.validity_period {
            tracing::info!("The credential expires with the cluster CA, on {}.", ca_expiry.date());
        }
        tracing::debug!(user, group, "issuing a client certificate");
        let credential = site.secrets.issue_credential(user, group, now, request.validity_period);
        Ok(site.render_kubeconfig(&credential))
    }

    /// Returns the CAs, then the other certificates in the configs of `machines`. An empty list selects all machines.
    pub fn list_certificates(&mut self, machines: &[String]) -> Result<Vec<ListedCertificate>> {
        let site = self.compile_site(|compiler| compile_certificate_lists(compiler, machines))?;
        let mut certificates = Vec::new();
        for ca in Ca::ALL {
            let pem = site.secrets.get_authority(ca).get_cert_pem();
            certificates.extend(extract_certificates(None, ca.get_name(), pem));
        }
        let ca_count = certificates.len();
        for listed in site.output.into_iter().flatten() {
            let is_ca = certificates[..ca_count]
                .iter()
                .any(|ca| ca.certificate == listed.certificate);
            if !is_ca {
                certificates.push(listed);
            }
        }
        Ok(certificates)
    }
}

fn compile_certificate_lists(
    compiler: &Compiler,
    machines: &[String],
) -> Result<Compiled<Vec<Vec<ListedCertificate>>>, Diagnostics> {
    if machines.is_empty() {
        return compiler.compile_all_machines(|compiled| list_machine_certificates(&compiled));
    }
    let mut lists = Vec::new();
    for machine in machines {
        lists.push(list_machine_certificates(&compiler.compile_machine(machine)?.output));
    }
    Ok(Compiled::from_output(lists))
}

fn list_machine_certificates(compiled: &CompiledMachine) -> Vec<ListedCertificate> {
    let mut certificates = Vec::new();
    for file in &compiled.config.storage.files {
        if let Some(text) = file.contents.decode_text() {
            certificates.extend(extract_certificates(Some(&compiled.machine.name), &file.path, &text));
        }
    }
    certificates
}

fn extract_certificates(machine: Option<&str>, path: &str, text: &str) -> impl Iterator<Item = ListedCertificate> {
    Certificate::extract_all(text)
        .into_iter()
        .map(move |certificate| ListedCertificate {
            machine: machine.map(String::from),
            path: path.into(),
            certificate,
        })
}
