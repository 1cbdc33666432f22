//! The components and probes of static pods.

use std::net::{Ipv4Addr, SocketAddr};

use super::command::{Environment, ExpansionBudget, UNKNOWN_MARKER, Word, substitute_variables};
use super::container::identify_container;
use super::document::{FieldAccess, parse_documents, parse_first_document};
use super::file_tree::FileTree;
use super::launch::{find_downloaded_release, report_unknown_command_line};
use super::probe::{Probe, collect_container_probes};
use super::process::{LaunchSpec, Mount, Process, PublishedPort};
use super::setting_value::SettingValue;
use crate::platform::paths;
use crate::tree::Node;
use crate::verify::finding::{Report, Severity};
use crate::verify::location::Origin;
use crate::verify::rule_codes::{FILE_FORMAT, FILE_MISSING, NEVER_STARTED};
use crate::verify::schema::Component;

pub const MANIFEST_PATH_FLAG: &str = "pod-manifest-path";

#[derive(Default)]
pub struct StaticPods {
    pub processes: Vec<Process>,
    pub probes: Vec<Probe>,
    /// Components that a manifest is named after, but whose command line cannot be determined.
    pub opaque_components: Vec<Component>,
}

/// Reads the manifests in the static pod directory of `kubelet`, and in the directory that kubeadm and firesteel use.
pub fn collect_static_pods(kubelet: Option<&Process>, files: &FileTree, report: &mut Report) -> StaticPods {
    let standard_directory = paths::MANIFEST_DIRECTORY.trim_end_matches('/');
    let mut pods = StaticPods::default();
    pods.read_directory(standard_directory, files, report);
    let Some(kubelet) = kubelet else { return pods };

    let directory_flag = kubelet.get_flag(MANIFEST_PATH_FLAG);
    let configured_directory =
        match directory_flag.convert_known(|flag| kubelet.resolve_host_path(&flag.value).into_known()) {
            SettingValue::Known(directory) if directory == standard_directory => return pods,
            SettingValue::Known(directory) => Some(directory),
            SettingValue::Absent => None,
            SettingValue::Unknown => {
                if !files.is_from_firesteel {
                    let message = "cannot determine the kubelet's static pod directory from the config";
                    report.add_unchecked(FILE_MISSING, &kubelet.origin, message);
                }
                return pods;
            }
        };
    if let Some(process) = pods.processes.first()
        && let Some(flag) = kubelet.get_flag_or_default(MANIFEST_PATH_FLAG, "")
    {
        let component = process.component;
        let message =
            format!("the kubelet does not read static pods from {standard_directory}, so {component} never starts");
        let severity = Severity::from_certainty(files.is_from_firesteel || configured_directory.is_some());
        report
            .add_finding(severity, NEVER_STARTED, &flag.origin, message)
            .set_help(format!("set `staticPodPath` to {standard_directory}"));
    }
    if let Some(directory) = configured_directory {
        pods.read_directory(&directory, files, report);
    }
    pods
}

impl StaticPods {
    fn read_directory(&mut self, directory: &str, files: &FileTree, report: &mut Report) {
        let prefix = format!("{}/", directory.trim_end_matches('/'));
        for (file, text) in files.iter_files_with_prefix(&prefix) {
            let file_name = &file.path[prefix.len()..];
            if file_name.starts_with('.') || file_name.contains('/') {
                continue;
            }
            let origin = Origin::from_path(&file.path);
            let (stem, extension) = file_name.split_once('.').unwrap_or((file_name, ""));
            let previous_process_count = self.processes.len();
            if let Some(text) = text
                && let Some(pod) = parse_manifest(text, extension, &origin, report)
            {
                for container in pod.get_list("spec.containers") {
                    self.add_container(&pod, container, &origin, files, report);
                }
            }
            if self.processes.len() == previous_process_count
                && let Some(component) = Component::from_program_path(stem)
            {
                report_unknown_command_line(component, &origin, report);
                self.opaque_components.push(component);
            }
        }
    }

    fn add_container(&mut self, pod: &Node, container: &Node, origin: &Origin, files: &FileTree, report: &mut Report) {
        let environment = collect_environment(container, origin);
        let mut arguments = expand_command(container, &environment, origin);
        let image = container.get_string("image").unwrap_or_default();
        let identification = identify_container(image, &mut arguments);
        let mounts = collect_mounts(pod, container, origin, report);

        let uses_host_network = pod.get_string("spec.hostNetwork") == Some("true");
        let owns_probed_ports = uses_host_network && pod.get_list("spec.containers").len() == 1;
        let component = identification.map(|(component, _)| component);
        let probes = collect_container_probes(container, component, owns_probed_ports, origin, report);
        self.probes.extend(probes);

        let Some((component, mut release)) = identification else {
            return;
        };
        // An image tag need not be a version, but firesteel uses one Kubernetes version on each machine.
        if release.is_none() && component != Component::Etcd {
            release = find_downloaded_release(Component::Kubelet, files);
        }
        let ports = container.get_list("ports").iter();
        let launch = LaunchSpec {
            arguments,
            environment,
            release,
            mounts: Some(mounts),
            published_ports: (!uses_host_network).then(|| ports.filter_map(parse_host_port).collect()),
            user: None,
        };
        self.processes.push(Process::from_launch(component, origin, launch));
    }
}

/// Returns the pod in `text`, the contents of a file in a static pod directory.
fn parse_manifest(text: &str, extension: &str, origin: &Origin, report: &mut Report) -> Option<Node> {
    // The kubelet parses every file, but one with another extension may not be intended as a manifest.
    if !matches!(extension, "yaml" | "yml" | "json") {
        return parse_documents(text).ok()?.into_iter().find(is_pod);
    }
    let object = parse_first_document(text, origin, report)?;
    if !is_pod(&object) {
        let message = format!("{} is not a Pod, so the kubelet ignores it", origin.location);
        report
            .add_warning(FILE_FORMAT, &origin.with_item("kind"), message)
            .set_help("in a site, list other manifests under `cluster.addons`");
        return None;
    }
    Some(object)
}

fn is_pod(object: &Node) -> bool {
    object.get_string("kind") == Some("Pod")
}

fn collect_environment(container: &Node, origin: &Origin) -> Environment {
    let mut environment = Environment::default();
    for variable in container.get_list("env") {
        let name = variable.get_string("name").unwrap_or_default();
        // `valueFrom` and references to other variables are not evaluated.
        let literal_value = variable.get_string("value").filter(|value| !value.contains("$("));
        environment.set_variable(name, literal_value.unwrap_or(UNKNOWN_MARKER), origin);
    }
    environment
}

/// Returns the `command` and `args` of `container`, with each `$(NAME)` expanded.
fn expand_command(container: &Node, environment: &Environment, origin: &Origin) -> Vec<Word> {
    let mut budget = ExpansionBudget::default();
    let mut words = Vec::new();
    for text in container.iter_strings("command").chain(container.iter_strings("args")) {
        let expanded_text = substitute_variables(text, ['(', ')'], |name| match environment.get_value(name) {
            Some(value) if budget.try_consume(value) => value.into(),
            _ => UNKNOWN_MARKER.into(),
        });
        words.push(Word::from_text(expanded_text, origin));
    }
    words
}

fn collect_mounts(pod: &Node, container: &Node, origin: &Origin, report: &mut Report) -> Vec<Mount> {
    let mut mounts = Vec::new();
    for volume_mount in container.get_list("volumeMounts") {
        let volume_name = volume_mount.get_string("name").unwrap_or_default();
        let volume = pod.find_named_item("spec.volumes", volume_name);
        if volume.is_none() {
            let message = format!("the pod mounts the undefined volume `{volume_name}`");
            report.add_error(FILE_FORMAT, &origin.with_item("volumeMounts"), message);
        }
        let Some(mount_path) = volume_mount.get_string("mountPath") else {
            continue;
        };
        let host_directory = volume.and_then(|volume| volume.get_string("hostPath.path"));
        let sub_path = volume_mount.get_string("subPath").unwrap_or_default();
        mounts.push(Mount {
            container_path: mount_path.into(),
            host_path: host_directory.map(|directory| format!("{directory}/{sub_path}")),
        });
    }
    mounts
}

fn parse_host_port(port: &Node) -> Option<PublishedPort> {
    Some(PublishedPort {
        container_port: port.parse_field("containerPort")?,
        host_address: SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), port.parse_field("hostPort")?),
    })
}
