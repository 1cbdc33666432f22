//! Finds the components that units start, directly or in a container.

use super::command::{Command, Environment, UNKNOWN_MARKER, Word, unquote_value};
use super::container::{parse_run_command, take_program_name};
use super::file_tree::FileTree;
use super::process::{LaunchSpec, Mount, Process};
use super::unit::Unit;
use crate::platform::paths;
use crate::verify::finding::Report;
use crate::verify::location::Origin;
use crate::verify::rule_codes::{FLAG_UNKNOWN, PLACEHOLDER};
use crate::verify::schema::{Component, Release, parse_release};

/// Returns the first component that `unit` starts.
pub fn find_unit_process(unit: &Unit, files: &FileTree, report: &mut Report) -> Option<Process> {
    let command_lines = list_candidate_commands(unit);
    if unit.is_masked || command_lines.is_empty() {
        return None;
    }
    let environment = Environment::from_unit(unit, files);
    command_lines.into_iter().find_map(|(line, origin)| {
        let command = Command::parse_line(line, origin, &environment, files);
        let program_name = command.words.first()?.text.rsplit('/').next()?;
        let (component, launch) = match program_name {
            "docker" | "podman" => parse_run_command(&command.words, &environment, files)?,
            _ => parse_native_command(command.words, unit, environment.clone(), files)?,
        };
        report_unset_variables(&command.unset_variables, component, report);
        Some(Process::from_launch(component, origin, launch))
    })
}

/// Returns the command lines of `unit` that may start a component.
fn list_candidate_commands<'a>(unit: &'a Unit) -> Vec<(&'a str, &'a Origin)> {
    let mut lines = unit.list_values("ExecStart");
    // Flatcar provides this unit, and drop-ins pass flags in `ETCD_OPTS`.
    if lines.is_empty()
        && unit.name == "etcd-member.service"
        && let Some(dropin) = unit.iter_fragments().last()
    {
        lines.push(("etcd-wrapper $ETCD_OPTS", &dropin.origin));
    }
    // `ExecStartPre=` may start a detached container.
    let pre_start_lines = unit.list_values("ExecStartPre").into_iter();
    lines.extend(pre_start_lines.filter(|(line, _)| line.contains(" run ")));
    lines.retain(|(line, _)| ["etcd", "kube", " run "].iter().any(|keyword| line.contains(keyword)));
    lines
}

fn report_unset_variables(unset_variables: &[(String, Word)], component: Component, report: &mut Report) {
    for (name, word) in unset_variables {
        if word.text.starts_with('$') {
            continue;
        }
        let flag_name = word.text.trim_start_matches('-').split('=').next().unwrap_or_default();
        let message = format!("`${{{name}}}` is not set, so systemd omits it from the command line of {component}");
        report
            .add_error(PLACEHOLDER, &word.origin.with_item(flag_name), message)
            .set_help("replace the variable with its value, or set the variable with `Environment=`");
    }
}

/// Parses a command that runs a component's binary, or a wrapper script such as Flatcar's `etcd-wrapper`.
fn parse_native_command(
    mut words: Vec<Word>,
    unit: &Unit,
    environment: Environment,
    files: &FileTree,
) -> Option<(Component, LaunchSpec)> {
    let program = words.first()?.clone();
    let component = take_program_name(&mut words)?;
    let mut launch = LaunchSpec {
        arguments: words,
        environment,
        ..LaunchSpec::default()
    };
    if program.text.ends_with("-wrapper") {
        apply_etcd_wrapper(&mut launch, &program.origin);
    } else {
        launch.release = find_downloaded_release(component, files);
        launch.user = unit.find_last_value("User").map(|(user, _)| user.into());
    }
    Some((component, launch))
}

/// Describes the container that Flatcar's `etcd-wrapper` runs.
fn apply_etcd_wrapper(launch: &mut LaunchSpec, origin: &Origin) {
    const CERTIFICATE_DIRECTORY: &str = "/etc/ssl/certs";
    let environment = &mut launch.environment;
    let host_directory = environment.get_value("ETCD_SSL_DIR").unwrap_or(CERTIFICATE_DIRECTORY);
    let certificate_mount = Mount {
        container_path: CERTIFICATE_DIRECTORY.into(),
        host_path: Some(host_directory.into()),
    };
    launch.mounts = Some(vec![certificate_mount, Mount::create_unknown_root()]);
    launch.release = environment.get_value("ETCD_IMAGE_TAG").and_then(parse_release);
    if environment.get_value("ETCD_NAME").is_none() {
        environment.set_variable("ETCD_NAME", UNKNOWN_MARKER, origin);
    }
}

/// Returns the variable `name` of the file in which firesteel describes the download of `component`.
pub fn find_download_variable(component: Component, name: &str, files: &FileTree) -> Option<String> {
    let mut lines = files.find_text(&paths::format_download_path(component))?.lines();
    let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix('='))?;
    Some(unquote_value(value))
}

pub fn find_downloaded_release(component: Component, files: &FileTree) -> Option<Release> {
    parse_release(&find_download_variable(component, "VERSION", files)?)
}

/// Returns the component that `unit` is named after, and reports that its flags are unchecked.
///
/// For a unit in which [`find_unit_process`] finds no component.
pub fn infer_component_from_unit_name(unit: &Unit, report: &mut Report) -> Option<Component> {
    if unit.is_masked {
        return None;
    }
    let program_name = unit.name.strip_suffix(".service")?.trim_end_matches("-member");
    let component = Component::from_program_path(program_name)?;
    report_unknown_command_line(component, &Origin::from_unit(unit.name), report);
    Some(component)
}

pub fn report_unknown_command_line(component: Component, origin: &Origin, report: &mut Report) {
    let message = format!(
        "cannot determine the command line of {component} from {}",
        origin.location
    );
    report.add_unchecked(FLAG_UNKNOWN, origin, message);
}
