//! Renders `/status.json`, the data of the status page. It is public, and its keys are a stable interface.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use hyper::body::Bytes;
use serde_json::{Value as Json, json};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::context::{CachedStatus, ServerContext};
use crate::provision::boot_site::BootSite;
use crate::provision::boot_target::BootTarget;
use crate::provision::install_state::{InstallState, Progress, Stage};

const STATUS_FORMAT: u32 = 1;

/// Rendering reads every state file, so only one request renders at a time, and its result is shared with all requests
/// that arrived before it started.
pub async fn get_status(server: &ServerContext) -> Bytes {
    let request_time = Instant::now();
    let mut cached_status = server.cached_status.lock().await;
    if let Some(status) = &*cached_status
        && status.start_time >= request_time
    {
        return status.body.clone();
    }
    let start_time = Instant::now();
    let body = tokio::task::block_in_place(|| Bytes::from(format!("{}\n", describe_site(server))));
    *cached_status = Some(CachedStatus {
        start_time,
        body: body.clone(),
    });
    body
}

fn describe_site(server: &ServerContext) -> Json {
    let site = &server.get_snapshot().site;
    let now = OffsetDateTime::now_utc().truncate_to_second();
    let mut unknown_machines = server.unknown_machines.list_newest_first();
    unknown_machines.retain(|machine| site.find_target_index(machine.mac).is_none());
    let mut status = json!({
        "format": STATUS_FORMAT,
        "cluster": site.identity.name,
        "now": now.format(&Rfc3339).ok(),
        "site_has_fault": server.has_site_error.load(Relaxed),
        "unknown": unknown_machines,
    });
    // Assigned separately, since `json!` would copy the array.
    let targets = site.targets.iter();
    status["machines"] = targets
        .map(|target| describe_machine(server, site, target, now))
        .collect();
    status
}

fn describe_machine(server: &ServerContext, site: &BootSite, target: &BootTarget, now: OffsetDateTime) -> Json {
    let read_result = server.settings.store.read_state(&site.identity, &target.name);
    let state = read_result.as_ref().ok().filter(|state| !state.is_closed());
    let (progress, detail) = match (&target.precondition_error, state) {
        (Some(error), _) => (Progress::Closed, error.message.clone()),
        (None, Some(state)) => describe_progress(target, state, now),
        (None, None) if read_result.is_err() => (Progress::Closed, "the state file is unreadable".into()),
        (None, None) => (Progress::Closed, String::new()),
    };
    let retry_command = match state {
        Some(state) if progress == Progress::Failed => {
            let flags = select_retry_flags(site, target, state);
            Some(format!("{} {}{flags}", server.settings.install_command, target.name))
        }
        _ => None,
    };
    json!({
        "name": target.name,
        "roles": target.roles,
        "address": target.ip,
        "os": target.release.os,
        "arch": target.release.arch,
        "progress": progress.as_str(),
        "since": state.and_then(|state| state.since.format(&Rfc3339).ok()),
        "detail": detail,
        "remedy": retry_command,
    })
}

fn describe_progress(target: &BootTarget, state: &InstallState, now: OffsetDateTime) -> (Progress, String) {
    let is_installed_on_disk = state.stage == Stage::Installed && !state.is_open(now);
    if is_installed_on_disk && state.history.has_changed_mac(&target.macs) {
        return (Progress::Closed, "installed with a different MAC".into());
    }
    state.get_progress(target.disk.as_ref(), now)
}

fn select_retry_flags(site: &BootSite, target: &BootTarget, state: &InstallState) -> &'static str {
    if !state.needs_wipe_to_retry() {
        ""
    } else if state.is_awaiting_report() && site.is_only_etcd_member(target) {
        // The install may have completed without a report, and no other member can confirm that a wipe is safe.
        " --wipe --destroy-etcd-data"
    } else {
        " --wipe"
    }
}
