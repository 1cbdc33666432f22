//! Generates the script that applies a [`Step`] on its machine: `ignition/push/job.sh` and calls to its functions.
//!
//! Every decision that depends only on the config and the inspection is made here. The script decides only what
//! depends on the machine's state while the job runs.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::change_set::{ChangeSet, is_record_file};
use super::pod::StaticPod;
use super::record::LAST_PUSH_PATH;
use super::rollout::{Stage, Step};
use crate::clients::ssh::format_command_line;
use crate::ignition::{Body, Entry, SSH_KEYS_FILE};
use crate::model::Machine;
use crate::platform::{Platform, get_platform, paths, units};

const JOB_FUNCTIONS: &str = include_str!("../../ignition/push/job.sh");

/// The node's health check requires a lease renewal, which the kubelet sends every 10 seconds.
const MIN_HEALTH_TIMEOUT: Duration = Duration::from_secs(15);
const MIN_CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(60);

/// A restarted pod with more container restarts than this fails its health check without waiting for the timeout.
const MAX_CONTAINER_RESTARTS: usize = 2;

pub struct JobOptions {
    /// Written to [`LAST_PUSH_PATH`] on each changed machine.
    pub push_id: String,
    /// The limit of each wait on the machine.
    pub timeout: Duration,
    pub should_check_health: bool,
}

pub fn generate_job_script(step: &Step, options: &JobOptions) -> String {
    let target = &step.target;
    let generator = ScriptGenerator {
        step,
        options,
        machine: &target.machine,
        changes: &step.changes,
        entries: target.config.collect_entries(),
        platform: get_platform(target.machine.os),
    };
    generator.generate_script()
}

/// The commands of a generated shell function, which returns at the first command that fails.
#[derive(Default)]
struct Commands(Vec<String>);

impl Commands {
    fn add_command(&mut self, words: &[&str]) {
        self.0.push(format_command_line(words));
    }

    fn format_function(&self, name: &str) -> String {
        let mut text = format!("{name}() {{\n");
        for command in &self.0 {
            let _ = writeln!(text, "{command} &&");
        }
        text + "true\n}\n"
    }
}

struct ScriptGenerator<'a> {
    step: &'a Step,
    options: &'a JobOptions,
    machine: &'a Machine,
    changes: &'a ChangeSet,
    /// The entries of the machine's config, by path.
    entries: BTreeMap<String, Entry<'a>>,
    platform: &'static Platform,
}

impl ScriptGenerator<'_> {
    fn generate_script(&self) -> String {
        let mut script = format!("{JOB_FUNCTIONS}\n{}", self.format_settings());
        for (name, commands) in [
            ("check_preconditions", self.build_preconditions()),
            ("apply_changes", self.build_changes()),
            ("restart_units", self.build_restarts()),
            ("can_roll_back", self.build_rollback_conditions()),
            ("check_health", self.build_health_checks()),
        ] {
            script += &commands.format_function(name);
        }
        script + "main\n"
    }

    fn format_settings(&self) -> String {
        let timeout = self.options.timeout;
        let health_timeout = timeout.max(MIN_HEALTH_TIMEOUT);
        let confirmation_timeout = timeout.clamp(MIN_CONFIRMATION_TIMEOUT, MAX_CONFIRMATION_TIMEOUT);
        format!(
            "operation_timeout={}\nhealth_timeout={}\nconfirmation_timeout={}\nshould_relabel={}\n",
            timeout.as_secs(),
            health_timeout.as_secs(),
            confirmation_timeout.as_secs(),
            self.platform.enforces_selinux
        )
    }

    /// Checks the live cluster immediately before the first change, and records the baseline of the health checks.
    fn build_preconditions(&self) -> Commands {
        let mut commands = Commands::default();
        if !self.options.should_check_health {
            return commands;
        }
        if self.runs_unit(units::ETCD) {
            commands.add_command(&["record_etcd_health"]);
        }
        if self.changes.units_to_restart.contains(units::ETCD) {
            commands.add_command(&["can_restart_etcd_member"]);
        }
        if self.runs_unit(units::KUBELET) {
            commands.add_command(&["record_node_readiness", &self.machine.name]);
        }
        if let Some(upgrade) = self.step.target.get_kubelet_minor_upgrade()
            && self.changes.paths_to_write.contains(paths::KUBELET_DOWNLOAD_FILE)
        {
            commands.add_command(&["check_api_server_version", &upgrade.to.minor.to_string()]);
        }
        commands
    }

    fn build_changes(&self) -> Commands {
        let changes = self.changes;
        let mut commands = Commands::default();
        let encoded_push_id = BASE64_STANDARD.encode(format!("{}\n", self.options.push_id));
        commands.add_command(&["write_file", LAST_PUSH_PATH, "644", "0:0", &encoded_push_id]);

        for unit in &changes.units_to_stop {
            commands.add_command(&["stop_unit", &to_unit_pattern(unit)]);
        }
        for unit in &changes.units_to_disable {
            commands.add_command(&["disable_unit", unit]);
        }
        // The rollback must load the restored unit files before it enables and starts those units.
        commands.add_command(&["record_undo", "systemctl", "daemon-reload"]);

        for path in &changes.paths_to_remove {
            let default_path = self.find_default_path(path).unwrap_or_default();
            commands.add_command(&["remove_file", path, &default_path]);
        }
        for path in &changes.paths_to_write {
            if !is_record_file(path) && !changes.pods_to_restart.contains_key(path) {
                self.add_write_commands(&mut commands, path);
            }
        }
        commands.add_command(&["systemctl", "daemon-reload"]);
        commands.add_command(&["restart_units"]);
        for unit in &changes.units_to_enable {
            commands.add_command(&["enable_unit", unit]);
        }

        // Pods follow the units, because they depend on the kubelet and etcd.
        self.add_pod_restarts(&mut commands);

        // The records are written last, so that the next push repeats an interrupted one.
        for path in &changes.paths_to_write {
            if is_record_file(path) {
                self.add_write_commands(&mut commands, path);
            }
        }
        commands
    }

    fn add_pod_restarts(&self, commands: &mut Commands) {
        if !self.changes.pods_to_restart.is_empty() && self.options.should_check_health {
            let timeout = self.options.timeout.as_secs().to_string();
            if self.changes.units_to_restart.contains(units::ETCD) {
                commands.add_command(&["wait_until", &timeout, "1", "check_etcd_health"]);
            }
            commands.add_command(&["wait_until", &timeout, "3", "check_unit_active", units::KUBELET]);
        }
        for (manifest_path, pod) in &self.changes.pods_to_restart {
            commands.add_command(&["stop_pod", manifest_path, &self.format_pod_name(pod)]);
            self.add_write_commands(commands, manifest_path);
        }
    }

    fn add_write_commands(&self, commands: &mut Commands, path: &str) {
        let entry = &self.entries[path];
        let mode = entry.mode.map(|mode| format!("{mode:o}"));
        let (user, group) = (entry.user.as_deref(), entry.group.as_deref());
        match &entry.body {
            Body::Link(target) => {
                let owner = format!("{}:{}", user.unwrap_or("0"), group.unwrap_or("0"));
                commands.add_command(&["write_link", path, target, &owner]);
                return;
            }
            Body::Encoded(_) | Body::Text(_) => {
                // chown reads `USER:` as that user and their login group.
                let owner = format!("{}:{}", user.unwrap_or("root"), group.unwrap_or_default());
                let contents = BASE64_STANDARD.encode(entry.decode_contents().unwrap_or_default());
                commands.add_command(&["write_file", path, &mode.unwrap_or_default(), &owner, &contents]);
                return;
            }
            Body::AnyFile => commands.add_command(&["ensure_file", path]),
            Body::Directory => commands.add_command(&["ensure_directory", path]),
        }
        if let Some(user) = user {
            commands.add_command(&["set_owner", path, user]);
        }
        if let Some(group) = group {
            commands.add_command(&["set_owner", path, &format!(":{group}")]);
        }
        if let Some(mode) = &mode {
            commands.add_command(&["set_mode", path, mode]);
        }
    }

    /// Makes the running system use the files on disk. The rollback runs these commands too.
    fn build_restarts(&self) -> Commands {
        let changes = self.changes;
        let mut commands = Commands::default();
        if changes.changes_directory(paths::KEYFILE_DIRECTORY) {
            commands.add_command(&["reapply_connections"]);
        }
        if changes.should_reload_networkd() {
            commands.add_command(&["reload_networkd"]);
        }
        for path in changes.iter_changed_paths() {
            if let Some(home_directory) = path.strip_suffix(SSH_KEYS_FILE) {
                let user = home_directory.rsplit('/').next().unwrap_or(home_directory);
                commands.add_command(&["update_authorized_keys", user]);
            }
        }

        // A download must complete before the unit that runs the program restarts.
        let (download_units, other_units): (Vec<_>, Vec<_>) = changes
            .units_to_restart
            .iter()
            .partition(|unit| unit.starts_with(units::DOWNLOAD_PREFIX));
        for unit in download_units {
            commands.add_command(&["download_program", unit]);
        }
        if matches!(self.step.stage, Stage::EtcdUpgrade(_)) {
            commands.add_command(&["stop_etcd_for_upgrade"]);
        }
        // logind restarts first and synchronously, because the kubelet reads its shutdown delay only at startup.
        if changes.units_to_restart.contains(units::LOGIND) {
            commands.add_command(&["systemctl", "try-restart", units::LOGIND]);
        }
        for unit in other_units {
            if unit != units::LOGIND {
                commands.add_command(&["restart_unit", &to_unit_pattern(unit)]);
            }
        }
        commands
    }

    fn build_rollback_conditions(&self) -> Commands {
        let mut commands = Commands::default();
        if let Stage::EtcdUpgrade(upgrade) = self.step.stage
            && let Some(etcd) = &self.machine.components.etcd
        {
            let old_minor_version = format!("{}.{}", upgrade.from.major, upgrade.from.minor);
            let mut words: Vec<&str> = vec![
                "can_roll_back_etcd",
                &old_minor_version,
                &etcd.data_dir,
                &etcd.peer_ca,
                &etcd.peer_cert,
                &etcd.peer_key,
            ];
            for member in etcd.initial_cluster.split(',') {
                if let Some((_, peer_url)) = member.split_once('=')
                    && peer_url != etcd.peer_url
                {
                    words.push(peer_url);
                }
            }
            commands.add_command(&words);
        }
        commands
    }

    /// Returns the health checks in dependency order, so the first failure is the root cause.
    fn build_health_checks(&self) -> Commands {
        let mut commands = Commands::default();
        if !self.options.should_check_health {
            return commands;
        }
        if self.runs_unit(units::ETCD) {
            commands.add_command(&["check_etcd_health"]);
        }
        if self.runs_unit(units::KUBELET) {
            commands.add_command(&["check_unit_active", units::CONTAINERD]);
            commands.add_command(&["check_unit_active", units::KUBELET]);
        }
        for (path, entry) in &self.entries {
            if path.starts_with(paths::MANIFEST_DIRECTORY)
                && let Some(pod) = StaticPod::parse_manifest(&entry.to_text())
            {
                let pod_name = self.format_pod_name(&pod);
                let max_container_count = (pod.container_count + MAX_CONTAINER_RESTARTS).to_string();
                let mut words = vec!["check_pod_health", path, &pod_name, &max_container_count];
                words.extend(pod.probe_urls.iter().map(String::as_str));
                commands.add_command(&words);
            }
        }
        for unit in self.changes.units_to_restart.union(&self.changes.units_to_enable) {
            let pattern = to_unit_pattern(unit);
            // The instances of a template may be inactive.
            let function = if pattern.contains('*') {
                "check_units_stable"
            } else {
                "check_unit_health"
            };
            commands.add_command(&[function, &pattern]);
        }
        if self.runs_unit(units::KUBELET) {
            commands.add_command(&["check_node_health", &self.machine.name]);
        }
        commands
    }

    fn runs_unit(&self, name: &str) -> bool {
        let unit = self.step.target.config.find_unit(name);
        unit.is_some_and(|unit| unit.enabled == Some(true) && unit.mask != Some(true))
    }

    /// Returns the name that the kubelet gives to `pod`.
    fn format_pod_name(&self, pod: &StaticPod) -> String {
        format!("{}-{}", pod.name, self.machine.name)
    }

    /// Returns the path at which the OS image would keep its own version of `path`.
    fn find_default_path(&self, path: &str) -> Option<String> {
        let parent = self.platform.default_etc_parent;
        path.starts_with("/etc/").then(|| format!("{parent}{path}"))
    }
}

/// Converts the name of a template unit to a pattern that matches its instances. Other names are unchanged.
fn to_unit_pattern(unit: &str) -> String {
    unit.replace("@.", "@*.")
}
