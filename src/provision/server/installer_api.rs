//! Handles `/config` and `/report`, which only a machine's own installer may request.
//!
//! Installers that older builds exported use the same parameter names and values, so those must not change.

use hyper::StatusCode;
use time::OffsetDateTime;
use tracing::{Instrument, debug_span, info};

use super::probe;
use super::request::{RequestContext, convert_store_error};
use super::response::{HttpError, HttpResult, JSON, TEXT, create_response};
use crate::ignition::File;
use crate::pki;
use crate::provision::boot_target::BootTarget;
use crate::provision::etcd::{bootstrap_policy, wipe};
use crate::provision::install_history::EtcdData;
use crate::provision::install_state::{DiskReport, InstallState};

const MAX_DEVICE_LENGTH: usize = 4096;
const MAX_SIGNATURES_LENGTH: usize = 100;
const MAX_REASON_LENGTH: usize = 500;

/// The results of the checks that use the network, and therefore run without the store's lock.
struct PreflightResult {
    /// The state to which the results apply.
    checked_state: InstallState,
    /// The reason why etcd cannot tolerate the loss of the disk.
    etcd_error: Option<String>,
    policy_file: Option<File>,
}

pub async fn serve_config(context: &RequestContext<'_>) -> HttpResult {
    let target = context.authorize_target()?;
    let disk = target.disk.as_ref();
    let report = DiskReport {
        device: &context.get_sanitized_parameter("disk", MAX_DEVICE_LENGTH),
        signatures: &context.get_sanitized_parameter("holds", MAX_SIGNATURES_LENGTH),
        label_conflict: &context.get_sanitized_parameter("conflict", MAX_REASON_LENGTH),
    };
    let span = debug_span!("machine", name = %target.name);
    let preflight = run_preflight_checks(context, target, &report).instrument(span).await?;

    let checked_state = preflight.as_ref().map(|preflight| &preflight.checked_state);
    let etcd_error = preflight.as_ref().and_then(|preflight| preflight.etcd_error.as_deref());
    context.update_state(target, |state, now| {
        if state.check_armed(disk, now).is_ok() && checked_state != Some(state) {
            let reason = "the install state changed during the request";
            return Err(HttpError::create_retryable(reason));
        }
        state.release_config(disk, &report, etcd_error, now)?;
        state.history.macs.clone_from(&target.macs);
        if disk.is_some() {
            let is_disk_blank = report.signatures.is_empty();
            state.history.start_install(is_disk_blank, target.runs_etcd());
        }
        Ok(())
    })?;
    info!("{}: served the config to {}", target.name, context.client.address);

    let policy_file = preflight.and_then(|preflight| preflight.policy_file);
    Ok(create_response(JSON, serialize_config(target, policy_file)))
}

pub fn handle_report(context: &RequestContext) -> HttpResult {
    let target = context.authorize_target()?;
    let failure = match context.get_parameter("result").as_deref() {
        Some("installed") => None,
        Some("failed") => {
            let reason = context.get_sanitized_parameter("reason", MAX_REASON_LENGTH);
            // The status page, which is public, displays the reason.
            Some(pki::mask_keys_and_secret_objects(&reason))
        }
        _ => {
            let reason = "`result` must be `installed` or `failed`";
            return Err(HttpError::from_status(StatusCode::BAD_REQUEST, reason));
        }
    };
    let site = &context.snapshot.site;
    let store = &context.server.settings.store;
    context.update_state(target, |state, now| {
        state.apply_report(failure.as_deref(), now)?;
        if failure.is_none() && bootstrap_policy::is_last_member(site, store, target) {
            state.history.etcd_cluster_has_run = true;
        }
        Ok(())
    })?;
    Ok(create_response(TEXT, "ok\n"))
}

/// Returns `None`, without using the network, if `target` is not armed.
async fn run_preflight_checks(
    context: &RequestContext<'_>,
    target: &BootTarget,
    report: &DiskReport<'_>,
) -> HttpResult<Option<PreflightResult>> {
    let site = &context.snapshot.site;
    let store = &context.server.settings.store;
    let convert_error = |error| convert_store_error(target, &error);
    let state = store.read_state(&site.identity, &target.name).map_err(convert_error)?;
    let now = OffsetDateTime::now_utc();
    if state.check_armed(target.disk.as_ref(), now).is_err() {
        return Ok(None);
    }

    let may_be_installed = state.wipe.is_some() || !state.history.macs.is_empty();
    probe::check_system_is_stopped(target, context.client.address, may_be_installed)
        .await
        .map_err(HttpError::create_retryable)?;
    tokio::task::block_in_place(|| {
        let etcd_error = check_etcd_data(context, target, &state, report).err();
        let policy_file = bootstrap_policy::create_policy_file(site, store, target, &state).map_err(convert_error)?;
        Ok(Some(PreflightResult {
            checked_state: state,
            etcd_error: etcd_error.map(|error| error.to_string()),
            policy_file,
        }))
    })
}

/// Repeats the check of `install --wipe`: members may have failed since then, and the installer has now read the disk.
fn check_etcd_data(
    context: &RequestContext,
    target: &BootTarget,
    state: &InstallState,
    report: &DiskReport,
) -> anyhow::Result<()> {
    let site = &context.snapshot.site;
    let disk = target.disk.as_ref();
    if report.signatures.is_empty() || !state.may_wipe(disk) || state.may_destroy_etcd_data(disk) {
        return Ok(());
    }
    let is_data_reported = match context.get_parameter("etcd_data").as_deref() {
        Some("found") => true,
        Some("unknown") => state.history.get_etcd_data() != EtcdData::Absent,
        _ => false,
    };
    if is_data_reported || wipe::may_contain_data(site, target, &state.history) {
        wipe::check_wipe(site, &[target], &[target], &[target])?;
    }
    Ok(())
}

/// Returns the config of `target` as JSON. `policy_file` replaces any file with the same path.
fn serialize_config(target: &BootTarget, policy_file: Option<File>) -> Vec<u8> {
    let Some(policy_file) = policy_file else {
        return target.config.to_json();
    };
    let mut config = target.config.clone();
    config.storage.files.retain(|file| file.path != policy_file.path);
    config.storage.files.push(policy_file);
    config.to_json()
}
