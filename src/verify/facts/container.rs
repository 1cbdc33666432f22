//! Identifies the component in a container, and parses `docker run` and `podman run` commands.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;

use super::command::{Environment, EnvironmentFile, UNKNOWN_MARKER, Word};
use super::file_tree::FileTree;
use super::process::{LaunchSpec, Mount, PublishedPort};
use crate::verify::schema::{Component, Release, parse_release};

/// The long options of `run` that take no value. Every other long option takes one.
const LONG_SWITCHES: [&str; 17] = [
    "--detach",
    "--rm",
    "--rmi",
    "--privileged",
    "--interactive",
    "--tty",
    "--init",
    "--read-only",
    "--replace",
    "--publish-all",
    "--quiet",
    "--no-healthcheck",
    "--oom-kill-disable",
    "--env-host",
    "--no-hosts",
    "--sig-proxy",
    "--tls-verify",
];
/// The one-letter options of `run` that take no value.
const SHORT_SWITCHES: &str = "ditPq";
const MAX_PORTS_PER_RANGE: usize = 100;

/// Returns the component that `command` runs, and removes the words that name it: `kubelet` or `hyperkube kubelet`.
pub fn take_program_name(command: &mut Vec<Word>) -> Option<Component> {
    if command.first()?.text.ends_with("hyperkube") {
        command.remove(0);
    }
    let program = &command.first()?.text;
    let component =
        Component::from_program_path(program).or_else(|| Component::from_program_path(&format!("kube-{program}")))?;
    command.remove(0);
    // With these arguments, the etcd binary does not run a member.
    match command.first().map(|word| word.text.as_str()) {
        Some("gateway" | "grpc-proxy" | "--version") => None,
        _ => Some(component),
    }
}

/// Returns the component that a container runs and its release, and leaves only its arguments in `command`.
pub fn identify_container(image: &str, command: &mut Vec<Word>) -> Option<(Component, Option<Release>)> {
    let image_without_digest = image.split('@').next()?;
    let name_and_tag = image_without_digest.rsplit('/').next()?;
    let (image_name, tag) = name_and_tag.split_once(':').unwrap_or((name_and_tag, ""));
    let starts_with_program = command
        .first()
        .is_some_and(|word| !word.text.starts_with('-') && !word.text.starts_with(UNKNOWN_MARKER));
    let component = if starts_with_program {
        // The Kubernetes images run their program through `go-runner`.
        command.retain(|word| !word.text.ends_with("/go-runner"));
        take_program_name(command)?
    } else {
        Component::from_program_path(image_name)?
    };
    // A tag with another major version is the version of the image, not of the component.
    let (expected_major, _) = *component.get_known_releases().start();
    let release = parse_release(tag).filter(|(major, _)| *major == expected_major);
    Some((component, release))
}

/// Parses the `words` of a `docker run` or `podman run` command. Returns `None` unless it runs a component.
pub fn parse_run_command(
    words: &[Word],
    unit_environment: &Environment,
    files: &FileTree,
) -> Option<(Component, LaunchSpec)> {
    let mut words = words.iter().skip_while(|word| word.text != "run").skip(1);
    let mut environment = Environment::default();
    let mut mounts = Vec::new();
    let mut published_ports = Vec::new();
    let mut command = Vec::new();
    let mut uses_host_network = false;
    let image = loop {
        let Word { text, origin } = words.next()?;
        if !text.starts_with('-') {
            break text;
        }
        let (option, value) = match text.split_once('=') {
            Some(option_and_value) => option_and_value,
            None if is_switch(text) => continue,
            None => (text.as_str(), words.next()?.text.as_str()),
        };
        match option {
            "-v" | "--volume" => mounts.extend(parse_volume_option(value)),
            "--mount" => mounts.extend(parse_mount_option(value)),
            "--volumes-from" | "--secret" => mounts.push(Mount::create_unknown_root()),
            "-p" | "--publish" => published_ports.extend(parse_publish_option(value).unwrap_or_default()),
            "--net" | "--network" => uses_host_network = value == "host",
            "--entrypoint" => command.push(Word::from_text(value, origin)),
            "--env-file" => {
                let file = EnvironmentFile {
                    path: value.into(),
                    origin: origin.with_item("env-file"),
                    is_required: true,
                };
                environment.load_file(file, files, str::to_owned);
            }
            "-e" | "--env" => {
                // A name without a value inherits the variable from the unit.
                let (name, value) = value
                    .split_once('=')
                    .unwrap_or_else(|| (value, unit_environment.get_value(value).unwrap_or(UNKNOWN_MARKER)));
                environment.set_variable(name, value, origin);
            }
            _ => {}
        }
    };
    command.extend(words.cloned());
    let (component, release) = identify_container(image, &mut command)?;
    let launch = LaunchSpec {
        arguments: command,
        environment,
        release,
        mounts: Some(mounts),
        published_ports: (!uses_host_network).then_some(published_ports),
        user: None,
    };
    Some((component, launch))
}

fn is_switch(option: &str) -> bool {
    let mut letters = option.trim_prefix('-').chars();
    LONG_SWITCHES.contains(&option) || letters.all(|letter| SHORT_SWITCHES.contains(letter))
}

/// Parses `SOURCE:TARGET[:OPTIONS]`.
fn parse_volume_option(value: &str) -> Option<Mount> {
    let mut parts = value.split(':');
    let source = parts.next()?;
    Some(create_mount(Some(source), parts.next()?))
}

/// Parses `type=bind,source=SOURCE,target=TARGET`.
fn parse_mount_option(value: &str) -> Option<Mount> {
    let find_field = |names: &[&str]| {
        let mut fields = value.split(',').filter_map(|field| field.split_once('='));
        fields.find_map(|(name, field_value)| names.contains(&name).then_some(field_value))
    };
    let target = find_field(&["target", "dst", "destination"])?;
    Some(create_mount(find_field(&["source", "src"]), target))
}

/// A `source` that is not an absolute path is a named volume.
fn create_mount(source: Option<&str>, target: &str) -> Mount {
    Mount {
        container_path: target.into(),
        host_path: source.filter(|source| source.starts_with('/')).map(String::from),
    }
}

/// Parses `[ADDRESS:]HOST_PORT:CONTAINER_PORT`, where each port may be a range.
fn parse_publish_option(value: &str) -> Option<Vec<PublishedPort>> {
    let mut parts = value.trim_end_matches("/tcp").rsplitn(3, ':');
    let container_ports = parse_port_range(parts.next()?)?;
    let host_ports = parse_port_range(parts.next()?)?;
    let address = parts.next().unwrap_or_default().trim_matches(['[', ']']);
    let host_ip = address.parse().unwrap_or(IpAddr::V4(Ipv4Addr::UNSPECIFIED));
    let port_pairs = container_ports.zip(host_ports).take(MAX_PORTS_PER_RANGE);
    let published_ports = port_pairs.map(|(container_port, host_port)| PublishedPort {
        container_port,
        host_address: SocketAddr::new(host_ip, host_port),
    });
    Some(published_ports.collect())
}

fn parse_port_range(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.parse().ok()?..=last.parse().ok()?)
}
