//! Health checks: the probes of static pods, and units that poll a component.

use super::command::{Command, Environment};
use super::document::FieldAccess;
use super::endpoints::{Url, resolve_literal_address};
use super::file_tree::FileTree;
use super::unit::Unit;
use crate::platform::units;
use crate::site::Host;
use crate::tree::Node;
use crate::verify::finding::Report;
use crate::verify::location::Origin;
use crate::verify::rule_codes::PROBE_TARGET;
use crate::verify::schema::Component;

pub const LIVENESS_PROBE: &str = "livenessProbe";
pub const READINESS_PROBE: &str = "readinessProbe";
const STARTUP_PROBE: &str = "startupProbe";

/// Substrings of unit names, and the component that such a unit may poll.
const COMPONENTS_BY_UNIT_KEYWORD: [(&str, Component); 4] = [
    ("etcd", Component::Etcd),
    ("kubelet", Component::Kubelet),
    ("apiserver", Component::ApiServer),
    ("firesteel-vip", Component::ApiServer),
];
/// Substrings of the names of units in which every URL is a health check.
const PROBE_UNIT_KEYWORDS: [&str; 4] = ["probe", "liveness", "watchdog", "firesteel-vip"];
const HEALTH_PATH_PREFIXES: [&str; 3] = ["/health", "/livez", "/readyz"];

/// One timing parameter of a probe.
pub struct ProbeTiming {
    /// The field of a pod's probe.
    pub field: &'static str,
    /// The key under a site's `probes`.
    pub site_key: &'static str,
    pub default_value: u64,
}

pub const PROBE_TIMINGS: [ProbeTiming; 4] = [
    ProbeTiming {
        field: "initialDelaySeconds",
        site_key: "initial_delay",
        default_value: 0,
    },
    ProbeTiming {
        field: "periodSeconds",
        site_key: "period",
        default_value: 10,
    },
    ProbeTiming {
        field: "timeoutSeconds",
        site_key: "timeout",
        default_value: 1,
    },
    ProbeTiming {
        field: "failureThreshold",
        site_key: "failures",
        default_value: 3,
    },
];

pub struct Probe {
    /// `None` for a container that runs no known component.
    pub component: Option<Component>,
    /// The container's field, such as [`LIVENESS_PROBE`].
    pub kind: &'static str,
    pub origin: Origin,
    pub target: Option<ProbeTarget>,
    /// The unparsed values in the order of [`PROBE_TIMINGS`], or `None` for a unit whose timings are unknown.
    pub timings: Option<[Option<String>; 4]>,
    pub success_threshold: Option<String>,
    /// Whether a startup probe or systemd delays this probe until the component has started.
    pub waits_for_startup: bool,
    /// Whether the request has no credentials.
    pub is_anonymous: bool,
}

pub struct ProbeTarget {
    /// `None` for the node's address.
    pub host: Option<Host>,
    pub port: u16,
    /// `None` for a probe that only opens a TCP connection.
    pub request: Option<ProbeRequest>,
}

pub struct ProbeRequest {
    pub is_https: bool,
    /// The absolute path without the query.
    pub path: String,
}

impl ProbeRequest {
    fn from_path(path_and_query: &str, is_https: bool) -> Self {
        let path = path_and_query.split('?').next().unwrap_or_default();
        Self {
            is_https,
            path: format!("/{}", path.trim_start_matches('/')),
        }
    }
}

impl Probe {
    pub fn locate_field(&self, field: &str) -> Origin {
        self.origin.with_item(&format!("{}.{field}", self.kind))
    }
}

/// Returns the probes of `container`.
///
/// They have targets only if `owns_probed_ports`: the container is the only one of a pod on the host network.
pub fn collect_container_probes(
    container: &Node,
    component: Option<Component>,
    owns_probed_ports: bool,
    origin: &Origin,
    report: &mut Report,
) -> Vec<Probe> {
    let mut probes = Vec::new();
    for kind in [STARTUP_PROBE, LIVENESS_PROBE, READINESS_PROBE] {
        let Some(spec) = container.get_child(kind) else {
            continue;
        };
        let copy_field = |field| spec.get_string(field).map(String::from);
        let probe = probes.push_mut(Probe {
            component,
            kind,
            origin: origin.clone(),
            target: None,
            timings: Some(PROBE_TIMINGS.map(|timing| copy_field(timing.field))),
            success_threshold: copy_field("successThreshold"),
            waits_for_startup: container.get_child(STARTUP_PROBE).is_some(),
            is_anonymous: spec.get_field("httpGet.httpHeaders").is_none(),
        });
        match parse_probe_target(spec, container) {
            Ok(target) if owns_probed_ports => probe.target = target,
            Ok(_) => {}
            Err(InvalidField { field, value, expected }) => {
                let message = format!("the {kind} has the invalid {field} `{value}`, expected {expected}");
                report.add_error(PROBE_TARGET, &probe.locate_field(field), message);
            }
        }
    }
    probes
}

struct InvalidField<'a> {
    field: &'static str,
    value: &'a str,
    expected: &'static str,
}

/// Returns `None` if `spec` is neither an HTTP probe nor a TCP probe.
fn parse_probe_target<'a>(spec: &'a Node, container: &Node) -> Result<Option<ProbeTarget>, InvalidField<'a>> {
    let http_handler = spec.get_child("httpGet");
    let Some(handler) = http_handler.or(spec.get_child("tcpSocket")) else {
        return Ok(None);
    };
    let port_text = handler.get_string("port").unwrap_or_default();
    let port = resolve_port(port_text, container).ok_or(InvalidField {
        field: "port",
        value: port_text,
        expected: "a port number or the name of a container port",
    })?;
    let host = match handler.get_string("host") {
        None | Some("") => None,
        Some(value) => Some(value.parse().map_err(|_| InvalidField {
            field: "host",
            value,
            expected: "an IP address or a host name",
        })?),
    };
    let is_https = match handler.get_string("scheme") {
        None | Some("HTTP") => false,
        Some("HTTPS") => true,
        Some(value) => {
            return Err(InvalidField {
                field: "scheme",
                value,
                expected: "HTTP or HTTPS",
            });
        }
    };
    let path = handler.get_string("path").unwrap_or_default();
    let request = http_handler.map(|_| ProbeRequest::from_path(path, is_https));
    Ok(Some(ProbeTarget { host, port, request }))
}

/// Resolves `text`, a nonzero number or the name of a port of `container`.
fn resolve_port(text: &str, container: &Node) -> Option<u16> {
    let port = match text.parse() {
        Ok(number) => number,
        Err(_) => container.find_named_item("ports", text)?.parse_field("containerPort")?,
    };
    (port != 0).then_some(port)
}

/// Returns one probe for each health check URL on the command line of `unit`, if `unit` is named after a component.
pub fn collect_unit_probes(unit: &Unit, files: &FileTree) -> Vec<Probe> {
    let mut probes = Vec::new();
    let mut keywords = COMPONENTS_BY_UNIT_KEYWORD.into_iter();
    let component = keywords.find_map(|(keyword, component)| unit.name.contains(keyword).then_some(component));
    if component.is_none() || unit.is_masked {
        return probes;
    }
    let is_probe_unit = PROBE_UNIT_KEYWORDS.iter().any(|keyword| unit.name.contains(keyword));
    for (line, origin) in unit.list_values("ExecStart") {
        if !line.contains("://") {
            continue;
        }
        let command = Command::parse_line(line, origin, &Environment::from_unit(unit, files), files);
        // An argument of `sh -c` is a whole script.
        let tokens: Vec<_> = command
            .words
            .iter()
            .flat_map(|word| word.text.split([' ', '"', '\'', ';', ')']))
            .collect();
        let is_anonymous = !line.contains("--cert") && !line.contains("Authorization");
        for (index, token) in tokens.iter().enumerate() {
            let Some((url, path)) = Url::parse_with_path(token) else {
                continue;
            };
            let is_health_check = is_probe_unit || HEALTH_PATH_PREFIXES.iter().any(|prefix| path.starts_with(prefix));
            if !is_health_check || resolve_literal_address(&url.host).is_none() {
                continue;
            }
            let target = ProbeTarget {
                host: Some(url.host),
                port: url.port,
                request: Some(ProbeRequest::from_path(path, url.is_https)),
            };
            probes.push(Probe {
                component,
                kind: LIVENESS_PROBE,
                origin: origin.clone(),
                target: Some(target),
                timings: parse_timing_arguments(&tokens[index + 1..]).filter(|_| files.is_from_firesteel),
                success_threshold: None,
                waits_for_startup: true,
                is_anonymous,
            });
        }
    }
    probes
}

/// firesteel's probe scripts take the values of [`PROBE_TIMINGS`] as the `arguments` after the URL.
fn parse_timing_arguments(arguments: &[&str]) -> Option<[Option<String>; 4]> {
    let values = arguments.first_chunk::<4>()?;
    let are_all_integers = values.iter().all(|value| value.parse::<u64>().is_ok());
    are_all_integers.then(|| values.map(|value| Some(value.to_owned())))
}

/// Represents the systemd watchdog of the kubelet's `unit` as a probe with a period of one second.
pub fn convert_watchdog_to_probe(unit: &Unit) -> Option<Probe> {
    if unit.name != units::KUBELET {
        return None;
    }
    let parse_seconds = |key| unit.find_last_value(key)?.0.parse::<u64>().ok();
    let (_, origin) = unit.find_last_value("WatchdogSec")?;
    let watchdog_seconds = parse_seconds("WatchdogSec")?;
    let initial_delay = parse_seconds("TimeoutStartSec").map(|timeout| timeout.saturating_sub(watchdog_seconds));
    let timings = [
        initial_delay,
        Some(1),
        parse_seconds("TimeoutAbortSec"),
        Some(watchdog_seconds),
    ];
    Some(Probe {
        component: Some(Component::Kubelet),
        kind: LIVENESS_PROBE,
        origin: origin.clone(),
        target: None,
        timings: Some(timings.map(|value| value.as_ref().map(u64::to_string))),
        success_threshold: None,
        waits_for_startup: true,
        is_anonymous: false,
    })
}
