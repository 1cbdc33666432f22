//! The context of one request: its client, its query parameters, and the machine that they identify.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use hyper::{StatusCode, Uri};
use time::OffsetDateTime;
use tracing::{debug_span, info, warn};

use super::context::ServerContext;
use super::response::{HttpError, HttpResult};
use super::snapshot::SiteSnapshot;
use crate::provision::boot_target::BootTarget;
use crate::provision::install_state::InstallState;
use crate::site::Mac;

/// The query parameters that Matchbox's iPXE script sends in addition to `mac`.
const LABEL_NAMES: [&str; 5] = ["arch", "domain", "hostname", "serial", "uuid"];
const MAX_LABEL_LENGTH: usize = 64;
const MAX_LOGGED_PATH_LENGTH: usize = 200;

pub struct ClientInfo {
    pub address: IpAddr,
    /// The address at which the client reaches the server. Never taken from the `Host` header, which would insert
    /// untrusted text into boot scripts.
    pub server_address: SocketAddr,
    pub uses_tls: bool,
}

pub struct RequestContext<'a> {
    pub server: &'a ServerContext,
    pub client: &'a ClientInfo,
    pub snapshot: &'a SiteSnapshot,
    pub uri: &'a Uri,
}

impl RequestContext<'_> {
    /// Returns the raw value of the query parameter `name`. As in Matchbox, the first occurrence is used.
    pub fn get_parameter(&self, name: &str) -> Option<Cow<'_, str>> {
        let query = self.uri.query().unwrap_or_default();
        let (_, value) = url::form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name)?;
        Some(value)
    }

    /// Returns the query parameter `name` as one line of at most `max_length` characters, empty if it is absent.
    pub fn get_sanitized_parameter(&self, name: &str, max_length: usize) -> String {
        sanitize_text(&self.get_parameter(name).unwrap_or_default(), max_length)
    }

    /// Returns the machine with the requested `mac`, and its index in the site. Records an unknown MAC.
    pub fn find_target(&self) -> HttpResult<(usize, &BootTarget)> {
        let Some(mac) = self.parse_mac() else {
            let reason = "the query has no valid `mac`";
            return Err(HttpError::from_status(StatusCode::BAD_REQUEST, reason));
        };
        let site = &self.snapshot.site;
        let Some(index) = site.find_target_index(mac) else {
            let unknown_machines = &self.server.unknown_machines;
            unknown_machines.record_request(mac, Some(self.client.address), self.collect_labels());
            return Err(HttpError::create_retryable("the MAC is not in the site"));
        };
        let target = &site.targets[index];
        match &target.precondition_error {
            Some(error) => Err(HttpError::create_retryable(&error.message)),
            None => Ok((index, target)),
        }
    }

    /// Returns the machine with the requested `mac`, if the request uses TLS and comes from that machine's address.
    pub fn authorize_target(&self) -> HttpResult<&BootTarget> {
        if !self.client.uses_tls {
            let reason = "this path is served only over TLS";
            return Err(HttpError::from_status(StatusCode::FORBIDDEN, reason));
        }
        let (_, target) = self.find_target()?;
        if !target.list_addresses().any(|address| address == self.client.address) {
            let reason = "the request is not from the machine's own address";
            return Err(HttpError::from_status(StatusCode::FORBIDDEN, reason));
        }
        Ok(target)
    }

    /// Applies `transition` to the install state of `target`. A change is saved before this returns, even if
    /// `transition` fails. `transition` may be called twice.
    pub fn update_state(
        &self,
        target: &BootTarget,
        transition: impl Fn(&mut InstallState, OffsetDateTime) -> HttpResult<()>,
    ) -> HttpResult<()> {
        let _span = debug_span!("machine", name = %target.name).entered();
        let result = self.try_update_state(target, transition);
        result.map_err(|error| convert_store_error(target, &error))?
    }

    /// The outer error comes from the store, and the inner one from `transition`.
    fn try_update_state(
        &self,
        target: &BootTarget,
        transition: impl Fn(&mut InstallState, OffsetDateTime) -> HttpResult<()>,
    ) -> Result<HttpResult<()>> {
        let store = &self.server.settings.store;
        let cluster = &self.snapshot.site.identity;
        let now = OffsetDateTime::now_utc();
        let evaluate_transition = || {
            let old_state = store.read_state(cluster, &target.name)?;
            let mut new_state = old_state.clone();
            let result = transition(&mut new_state, now);
            let changed_state = (new_state != old_state).then_some(new_state);
            anyhow::Ok((result, changed_state))
        };

        // Most requests do not change the state, and need no lock.
        if let (result, None) = evaluate_transition()? {
            return Ok(result);
        }
        tokio::task::block_in_place(|| {
            let locked_store = store.lock_directory()?;
            let (result, changed_state) = evaluate_transition()?;
            if let Some(state) = changed_state {
                locked_store.write_state(cluster, &target.name, &state)?;
                log_progress(target, &state, now);
            }
            Ok(result)
        })
    }

    pub fn log_rejection(&self, reason: &str) {
        let path = sanitize_text(self.uri.path(), MAX_LOGGED_PATH_LENGTH);
        let machine = self.describe_machine().map_or_default(|name| format!(" for {name}"));
        info!("rejected {path}{machine} from {}: {reason}", self.client.address);
    }

    /// Returns the name of the requested machine, or its MAC if it is not in the site.
    fn describe_machine(&self) -> Option<String> {
        let mac = self.parse_mac()?;
        let site = &self.snapshot.site;
        Some(match site.find_target_index(mac) {
            Some(index) => site.targets[index].name.to_string(),
            None => mac.to_string(),
        })
    }

    fn parse_mac(&self) -> Option<Mac> {
        self.get_parameter("mac")?.trim().parse().ok()
    }

    fn collect_labels(&self) -> BTreeMap<&'static str, String> {
        let labels = LABEL_NAMES.map(|name| (name, self.get_sanitized_parameter(name, MAX_LABEL_LENGTH)));
        labels.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }
}

/// Logs `error`, which contains local paths, and returns a generic error for the client.
pub fn convert_store_error(target: &BootTarget, error: &anyhow::Error) -> HttpError {
    warn!("{}: {error:#}", target.name);
    HttpError::create_retryable("the server cannot access the install state")
}

fn log_progress(target: &BootTarget, state: &InstallState, now: OffsetDateTime) {
    let (progress, detail) = state.get_progress(target.disk.as_ref(), now);
    let separator = if detail.is_empty() { "" } else { ": " };
    info!("{}: {}{separator}{detail}", target.name, progress.as_str());
}

/// Truncates client-supplied `text` to `max_length` characters, and replaces control characters with spaces.
fn sanitize_text(text: &str, max_length: usize) -> String {
    let replace_control = |character: char| if character.is_control() { ' ' } else { character };
    text.trim().chars().take(max_length).map(replace_control).collect()
}
