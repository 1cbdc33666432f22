//! The state machine of one machine's install. This module performs no I/O.

use serde::{Deserialize, Serialize};
use time::{Duration, OffsetDateTime};

use super::install_history::InstallHistory;
use crate::site::Mac;

/// The maximum time in [`Stage::Installing`] before the install is reported as failed.
const INSTALL_TIMEOUT: Duration = Duration::HOUR;

/// One physical disk: a device path, and the MACs that identify its machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Disk {
    pub device: String,
    pub macs: Vec<Mac>,
}

/// The variant names are stored in state files. Each `String` is the reason that the status page displays.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Waiting,
    /// The boot script has been served.
    Booting,
    /// The config has been served.
    Installing,
    /// The machine requested a boot script before its installer reported a result.
    Interrupted,
    Installed,
    /// The disk was not empty, and was not modified.
    #[serde(rename = "spared")]
    DiskInUse(String),
    /// The installer failed before it received the config.
    Aborted(String),
    Failed(String),
}

/// The field names are stored in state files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InstallState {
    pub stage: Stage,
    #[serde(with = "time::serde::rfc3339")]
    pub since: OffsetDateTime,
    /// `None` for a diskless worker, which needs its config at every boot.
    #[serde(with = "time::serde::rfc3339::option")]
    pub armed_until: Option<OffsetDateTime>,
    /// The install disk at the time of `--wipe`, so that a later edit of the site cannot redirect the wipe.
    pub wipe: Option<Disk>,
    /// Whether `--destroy-etcd-data` was given. Applies only to the disk in `wipe`.
    #[serde(default)]
    pub destroy_etcd_data: bool,
    #[serde(default)]
    pub history: InstallHistory,
}

/// An installer's description of the disk that it is about to write.
#[derive(Default)]
pub struct DiskReport<'a> {
    pub device: &'a str,
    /// The types of the partition tables and file systems; empty for a blank disk.
    pub signatures: &'a str,
    /// Describes the file systems on other disks that would break the first boot; empty if there are none.
    pub label_conflict: &'a str,
}

/// The reason why a machine is not armed.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ArmingError {
    #[error("the machine is not armed")]
    NotArmed,
    #[error("the machine was armed as diskless, but now has an install disk")]
    DiskAdded,
    #[error("the install authorization expired at {}", format_utc_time(*.0))]
    Expired(OffsetDateTime),
    #[error("the config was already served")]
    InstallInProgress,
    #[error("the machine is already installed")]
    AlreadyInstalled,
    #[error("the last install failed")]
    InstallFailed,
}

/// The reason why a machine's request is rejected.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Rejection {
    /// A retry succeeds once the machine is armed.
    #[error(transparent)]
    NotArmed(#[from] ArmingError),
    /// The machine is not armed, and can boot from its disk instead of retrying.
    #[error(transparent)]
    NotArmedWithDiskInUse(ArmingError),
    #[error("the config was already served, and is served only once")]
    ConfigAlreadyServed,
    #[error("the requested disk `{requested}` is not the site's install disk")]
    DeviceMismatch { requested: String },
    #[error("install disk {device} is not empty ({signatures})")]
    DiskInUse { device: String, signatures: String },
    #[error("{device} was not wiped: {reason}")]
    EtcdDataAtRisk { device: String, reason: String },
    /// Holds [`DiskReport::label_conflict`].
    #[error("{0}")]
    LabelConflict(String),
    #[error("no install is in progress")]
    NoInstallInProgress,
}

/// The summary of an install state that the status page and the log display.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    Closed,
    Waiting,
    Booting,
    Installing,
    Installed,
    Failed,
}

impl Progress {
    /// Returns the value of `progress` in `/status.json`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Waiting => "waiting",
            Self::Booting => "booting",
            Self::Installing => "installing",
            Self::Installed => "installed",
            Self::Failed => "failed",
        }
    }
}

/// In every method, `disk` is the install disk in the current site, or `None` for a diskless worker.
impl InstallState {
    pub fn create_armed(now: OffsetDateTime, armed_until: Option<OffsetDateTime>, wipe: Option<Disk>) -> Self {
        Self {
            stage: Stage::Waiting,
            since: now,
            armed_until,
            wipe,
            destroy_etcd_data: false,
            history: InstallHistory::default(),
        }
    }

    /// Returns the state of a machine without a state file, in which `armed_until` is the Unix epoch.
    pub fn create_closed() -> Self {
        Self::create_armed(OffsetDateTime::UNIX_EPOCH, Some(OffsetDateTime::UNIX_EPOCH), None)
    }

    /// Whether `self` equals [`Self::create_closed`], apart from `history`.
    pub fn is_closed(&self) -> bool {
        self.armed_until == Some(OffsetDateTime::UNIX_EPOCH)
    }

    /// Whether the config could still be served, for some value of `disk`.
    pub fn is_open(&self, now: OffsetDateTime) -> bool {
        self.armed_until.is_none() || self.is_awaiting_installer(now)
    }

    pub fn is_awaiting_installer(&self, now: OffsetDateTime) -> bool {
        matches!(self.stage, Stage::Waiting | Stage::Booting) && self.armed_until.is_some_and(|until| now < until)
    }

    /// Whether the config has been served and the installer has not reported a result.
    pub fn is_awaiting_report(&self) -> bool {
        matches!(self.stage, Stage::Installing | Stage::Interrupted)
    }

    pub fn may_wipe(&self, disk: Option<&Disk>) -> bool {
        disk.is_some() && self.wipe.as_ref() == disk
    }

    pub fn may_destroy_etcd_data(&self, disk: Option<&Disk>) -> bool {
        self.destroy_etcd_data && self.may_wipe(disk)
    }

    /// Whether a retry after a failure will find the disk in use.
    pub fn needs_wipe_to_retry(&self) -> bool {
        self.wipe.is_some() || !matches!(self.stage, Stage::Waiting | Stage::Booting | Stage::Aborted(_))
    }

    /// Succeeds if the machine may receive its config at `now`.
    pub fn check_armed(&self, disk: Option<&Disk>, now: OffsetDateTime) -> Result<(), ArmingError> {
        match (&self.stage, self.armed_until) {
            _ if self.is_closed() => Err(ArmingError::NotArmed),
            (_, None) if disk.is_none() => Ok(()),
            (_, None) => Err(ArmingError::DiskAdded),
            _ if self.is_awaiting_installer(now) => Ok(()),
            (Stage::Waiting | Stage::Booting, Some(armed_until)) => Err(ArmingError::Expired(armed_until)),
            (Stage::Installing, _) => Err(ArmingError::InstallInProgress),
            (Stage::Installed, _) => Err(ArmingError::AlreadyInstalled),
            _ => Err(ArmingError::InstallFailed),
        }
    }

    /// Handles a request for the boot script. That request is unauthenticated, so it never arms a machine or completes
    /// an install.
    pub fn start_boot(&mut self, disk: Option<&Disk>, now: OffsetDateTime) -> Result<(), Rejection> {
        if self.stage == Stage::Installing {
            self.enter_stage(Stage::Interrupted, now);
        }
        self.check_armed(disk, now)?;
        self.enter_stage(Stage::Booting, now);
        Ok(())
    }

    /// Handles a request for the config from the machine's own address. `etcd_error` is the reason why etcd cannot
    /// tolerate the loss of the disk, if there is one.
    pub fn release_config(
        &mut self,
        disk: Option<&Disk>,
        report: &DiskReport,
        etcd_error: Option<&str>,
        now: OffsetDateTime,
    ) -> Result<(), Rejection> {
        let is_disk_in_use = !report.signatures.is_empty();
        self.check_armed(disk, now).map_err(|error| match self.stage {
            Stage::Installing => Rejection::ConfigAlreadyServed,
            _ if is_disk_in_use => Rejection::NotArmedWithDiskInUse(error),
            _ => Rejection::NotArmed(error),
        })?;
        let device = report.device.to_owned();
        if device != disk.map_or("", |disk| &disk.device) {
            return Err(Rejection::DeviceMismatch { requested: device });
        }
        if is_disk_in_use && self.wipe.as_ref() != disk {
            let signatures = report.signatures.into();
            return self.abort_install(Stage::DiskInUse, Rejection::DiskInUse { device, signatures }, now);
        }
        if let Some(reason) = etcd_error.map(String::from) {
            return self.abort_install(Stage::DiskInUse, Rejection::EtcdDataAtRisk { device, reason }, now);
        }
        if !report.label_conflict.is_empty() {
            let rejection = Rejection::LabelConflict(report.label_conflict.into());
            return self.abort_install(Stage::Aborted, rejection, now);
        }
        let stage = match disk {
            Some(_) => Stage::Installing,
            None => Stage::Installed,
        };
        self.enter_stage(stage, now);
        Ok(())
    }

    /// Handles the installer's result from the machine's own address. `failure` is `None` on success. A repeated
    /// report of success is accepted.
    pub fn apply_report(&mut self, failure: Option<&str>, now: OffsetDateTime) -> Result<(), Rejection> {
        let stage = match failure {
            None if self.is_awaiting_report() || self.stage == Stage::Installed => Stage::Installed,
            Some(reason) if self.is_awaiting_report() => Stage::Failed(reason.into()),
            Some(reason) if self.is_awaiting_installer(now) => Stage::Aborted(reason.into()),
            _ => return Err(Rejection::NoInstallInProgress),
        };
        if self.is_awaiting_report() {
            self.history.finish_install(failure.is_none());
        }
        self.enter_stage(stage, now);
        Ok(())
    }

    /// Returns the progress at `now`, and a detail message that may be empty.
    pub fn get_progress(&self, disk: Option<&Disk>, now: OffsetDateTime) -> (Progress, String) {
        let armed_detail = match disk {
            None => "diskless; armed until cancelled",
            Some(_) if self.may_wipe(disk) => "armed with --wipe",
            Some(_) => "",
        };
        let (progress, detail) = match (&self.stage, self.check_armed(disk, now)) {
            (Stage::Waiting, Ok(())) => (Progress::Waiting, armed_detail),
            (Stage::Booting, Ok(())) => (Progress::Booting, armed_detail),
            (Stage::Installed, Ok(())) => (Progress::Installed, armed_detail),
            (Stage::Waiting, Err(error)) => return (Progress::Closed, error.to_string()),
            (_, Err(error)) if self.armed_until.is_none() => return (Progress::Closed, error.to_string()),
            (Stage::Booting, _) => (
                Progress::Failed,
                "the machine booted, but the install authorization expired before it requested its config",
            ),
            (Stage::Installing, _) if now < self.since + INSTALL_TIMEOUT => (Progress::Installing, ""),
            (Stage::Installing, _) => (
                Progress::Failed,
                "interrupted: the installer received its config, but reported no result",
            ),
            (Stage::Interrupted, _) => (
                Progress::Failed,
                "interrupted: the machine restarted before the installer reported a result",
            ),
            (Stage::Installed, _) => (Progress::Installed, ""),
            (Stage::DiskInUse(reason) | Stage::Aborted(reason) | Stage::Failed(reason), _) => {
                (Progress::Failed, reason.as_str())
            }
        };
        (progress, detail.into())
    }

    /// Enters the stage that `create_stage` builds from the message of `rejection`, and returns `rejection`.
    fn abort_install(
        &mut self,
        create_stage: fn(String) -> Stage,
        rejection: Rejection,
        now: OffsetDateTime,
    ) -> Result<(), Rejection> {
        self.enter_stage(create_stage(rejection.to_string()), now);
        Err(rejection)
    }

    fn enter_stage(&mut self, stage: Stage, now: OffsetDateTime) {
        if self.stage != stage {
            self.stage = stage;
            self.since = now.truncate_to_second();
        }
    }
}

/// Formats `time` as in `2027-01-02 13:00 UTC`.
pub fn format_utc_time(time: OffsetDateTime) -> String {
    let time = time.to_utc();
    format!("{} {:02}:{:02} UTC", time.date(), time.hour(), time.minute())
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use time::macros::datetime;

    use super::*;

    const NOW: OffsetDateTime = datetime!(2027-01-02 12:00 UTC);
    const ARMED_UNTIL: OffsetDateTime = datetime!(2027-01-02 13:00 UTC);
    const AFTER_EXPIRY: OffsetDateTime = datetime!(2027-01-02 14:00 UTC);
    const BLANK_DISK: DiskReport = DiskReport {
        device: "/dev/sda",
        signatures: "",
        label_conflict: "",
    };
    const USED_DISK: DiskReport = DiskReport {
        signatures: "gpt",
        ..BLANK_DISK
    };

    fn create_disk(device: &str, last_mac_byte: u8) -> Option<Disk> {
        Some(Disk {
            device: device.into(),
            macs: vec![Mac([2, 0, 0, 0, 0, last_mac_byte])],
        })
    }

    fn create_armed_state(wipe: Option<Disk>) -> InstallState {
        InstallState::create_armed(NOW, Some(ARMED_UNTIL), wipe)
    }

    #[test]
    fn rejects_requests_after_authorization_expires() {
        let mut state = create_armed_state(None);
        let disk = create_disk("/dev/sda", 1);
        let disk = disk.as_ref();
        let expected_detail = "the install authorization expired at 2027-01-02 13:00 UTC".into();
        assert_eq!(
            state.get_progress(disk, AFTER_EXPIRY),
            (Progress::Closed, expected_detail)
        );
        assert_eq!(state.start_boot(disk, NOW), Ok(()));
        assert!(state.start_boot(disk, AFTER_EXPIRY).is_err());
        assert_eq!(
            state.release_config(disk, &BLANK_DISK, None, AFTER_EXPIRY),
            Err(Rejection::NotArmed(ArmingError::Expired(ARMED_UNTIL)))
        );
        assert_eq!(state.get_progress(disk, AFTER_EXPIRY).0, Progress::Failed);
    }

    #[test]
    fn allows_wipe_only_for_authorized_disk_and_machine() {
        let disk = create_disk("/dev/sda", 1);
        let mut state = create_armed_state(disk.clone());
        assert_eq!(state.release_config(disk.as_ref(), &USED_DISK, None, NOW), Ok(()));
        for authorized_disk in [None, create_disk("/dev/sdb", 1), create_disk("/dev/sda", 2)] {
            let mut state = create_armed_state(authorized_disk);
            let result = state.release_config(disk.as_ref(), &USED_DISK, None, NOW);
            assert_matches!(result, Err(Rejection::DiskInUse { .. }));
            assert_matches!(state.stage, Stage::DiskInUse(_));
        }
    }

    #[test]
    fn rejects_installer_with_outdated_disk() {
        for current_disk in [create_disk("/dev/sdb", 1), None] {
            let mut state = create_armed_state(current_disk.clone());
            let result = state.release_config(current_disk.as_ref(), &BLANK_DISK, None, NOW);
            assert_matches!(result, Err(Rejection::DeviceMismatch { .. }));
        }
    }

    #[test]
    fn fails_after_install_timeout_and_accepts_late_success_report() {
        let mut state = create_armed_state(None);
        let disk = create_disk("/dev/sda", 1);
        let disk = disk.as_ref();
        state.release_config(disk, &BLANK_DISK, None, NOW).unwrap();
        assert_eq!(state.get_progress(disk, AFTER_EXPIRY).0, Progress::Failed);
        assert!(state.start_boot(disk, NOW).is_err());
        assert_eq!(state.apply_report(None, AFTER_EXPIRY), Ok(()));
        assert_eq!(state.apply_report(None, AFTER_EXPIRY), Ok(()));
        assert!(state.apply_report(Some("write error"), AFTER_EXPIRY).is_err());
        assert_eq!(state.get_progress(disk, AFTER_EXPIRY).0, Progress::Installed);
    }

    #[test]
    fn disarms_diskless_machine_when_install_disk_is_added() {
        let mut state = InstallState::create_armed(NOW, None, None);
        for _boot in 0..2 {
            assert_eq!(state.start_boot(None, AFTER_EXPIRY), Ok(()));
            let result = state.release_config(None, &DiskReport::default(), None, AFTER_EXPIRY);
            assert_eq!(result, Ok(()));
        }
        let disk = create_disk("/dev/sda", 1);
        let disk = disk.as_ref();
        assert!(state.release_config(disk, &BLANK_DISK, None, AFTER_EXPIRY).is_err());
        assert_eq!(state.get_progress(disk, AFTER_EXPIRY).0, Progress::Closed);
    }

    #[test]
    fn rejects_every_request_in_closed_state() {
        let mut state = InstallState::create_closed();
        let disk = create_disk("/dev/sda", 1);
        assert!(state.start_boot(disk.as_ref(), NOW).is_err());
        assert!(state.release_config(disk.as_ref(), &USED_DISK, None, NOW).is_err());
        assert!(state.apply_report(Some("write error"), NOW).is_err());
        assert!(state.apply_report(None, NOW).is_err());
        assert_eq!(state, InstallState::create_closed());
    }
}
