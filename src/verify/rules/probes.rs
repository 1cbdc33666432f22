//! Checks that each probe can succeed, and that its timings are plausible.

use crate::diagnostic::format_suggestion;
use crate::site::{Endpoint, Host};
use crate::verify::facts::ConfigAnalysis;
use crate::verify::facts::endpoints::{Listener, Service};
use crate::verify::facts::machine::Facts;
use crate::verify::facts::path::is_within_directory;
use crate::verify::facts::probe::{LIVENESS_PROBE, PROBE_TIMINGS, Probe, ProbeRequest, ProbeTarget, READINESS_PROBE};
use crate::verify::finding::{Report, Severity};
use crate::verify::rule_codes::{PROBE_TARGET, PROBE_TIMING};
use crate::verify::schema::Component;

/// The longest plausible delay, period or timeout. A larger value is probably in milliseconds.
const MAX_TIMING_SECONDS: u64 = 900;
const MAX_DETECTION_SECONDS: u64 = 3600;
const MIN_STARTUP_SECONDS: u64 = 15;

pub fn check_probes(analysis: &ConfigAnalysis, report: &mut Report) {
    for probe in &analysis.probes {
        check_timings(probe, report);
        if let (Some(component), Some(target)) = (probe.component, &probe.target)
            && let Some(listener) = find_probed_listener(probe, component, target, analysis, report)
            && let Some(request) = &target.request
        {
            check_request(probe, request, listener, &analysis.facts, report);
        }
    }
}

/// Returns the listener of `component` that `target` reaches, or reports that there is none.
fn find_probed_listener<'a>(
    probe: &Probe,
    component: Component,
    target: &ProbeTarget,
    analysis: &'a ConfigAnalysis,
    report: &mut Report,
) -> Option<&'a Listener> {
    let facts = &analysis.facts;
    let node_address = facts.node.as_ref().and_then(|node| node.address.as_ref());
    let host = target.host.clone().or(node_address.map(|(ip, _)| Host::Ip(*ip)));
    let is_foreign_address = matches!(host, Some(Host::Ip(ip)) if facts.network.excludes_address(ip, analysis.files));
    let listener = facts.iter_component_listeners(component).find(|listener| {
        let accepts_host = match &host {
            Some(host) => listener.accepts_address(host),
            None => !listener.address.ip().is_loopback(),
        };
        accepts_host && listener.address.port() == target.port
    });
    if listener.is_some() && !is_foreign_address {
        return listener;
    }
    report_missing_listener(probe, component, host, target.port, facts, report);
    None
}

fn report_missing_listener(
    probe: &Probe,
    component: Component,
    host: Option<Host>,
    port: u16,
    facts: &Facts,
    report: &mut Report,
) {
    let address = match host {
        Some(host) => Endpoint { host, port }.to_string(),
        None => format!("port {port} of the node's address"),
    };
    let listeners: Vec<_> = facts.iter_component_listeners(component).collect();
    let listener_on_port = listeners.iter().find(|listener| listener.address.port() == port);
    let origin = probe.locate_field(if listener_on_port.is_some() { "host" } else { "port" });
    let may_have_unknown_listener =
        facts.opaque_components.contains(&component) || facts.network.proxy_ports.contains(&port);
    match listener_on_port.or(listeners.last()) {
        Some(closest_listener) if !may_have_unknown_listener => {
            let message = format!("{component} is probed at {address}, where it does not listen");
            let addresses: Vec<_> = listeners.iter().map(|listener| listener.address.to_string()).collect();
            report
                .add_error(PROBE_TARGET, &origin, message)
                .set_related(&facts.name, closest_listener.get_mismatch_origin(port))
                .set_help(format!("{component} listens on {}", addresses.join(", ")));
        }
        _ => {
            let message = format!("cannot determine whether {component} responds to a probe at {address}");
            report.add_unchecked(PROBE_TARGET, &origin, message);
        }
    }
}

fn get_health_paths(service: Service) -> &'static [&'static str] {
    match service {
        Service::Health(Component::ControllerManager | Component::Kubelet) | Service::Kubelet => {
            &["/healthz", "/metrics"]
        }
        Service::Api | Service::Health(Component::ApiServer | Component::Scheduler) => {
            &["/livez", "/readyz", "/healthz", "/version", "/metrics"]
        }
        Service::EtcdClients | Service::Health(Component::Etcd) => {
            &["/livez", "/readyz", "/health", "/version", "/metrics"]
        }
        Service::EtcdPeers => &["/version", "/members"],
    }
}

/// Reports the first reason for which `listener` rejects `request`.
fn check_request(probe: &Probe, request: &ProbeRequest, listener: &Listener, facts: &Facts, report: &mut Report) {
    let Listener { service, address, .. } = *listener;
    let path = &request.path;
    let health_paths = get_health_paths(service);
    if request.is_https != listener.tls.is_some() {
        let scheme = listener.to_url().get_scheme();
        let message = format!("{service} uses {scheme} on {address}, but its probe does not");
        report
            .add_error(PROBE_TARGET, &probe.locate_field("scheme"), message)
            .set_related(&facts.name, &listener.address_origin);
    } else if listener.requires_client_certificate && probe.is_anonymous {
        let message = format!("{service} requires a client certificate on {address}, but its probe has none");
        report
            .add_error(PROBE_TARGET, &probe.locate_field("port"), message)
            .set_related(&facts.name, &listener.address_origin)
            .set_help("probe an http URL in `--listen-metrics-urls`");
    } else if !health_paths
        .iter()
        .any(|health_path| is_within_directory(path, health_path))
    {
        let message = format!("{service} is probed at {path}, which it does not serve");
        report
            .add_error(PROBE_TARGET, &probe.locate_field("path"), message)
            .set_help(format_suggestion(path, health_paths));
    } else if service == Service::Api
        && request.is_https
        && probe.is_anonymous
        && let Some(api_server) = &facts.api_server
        && let Some((anonymous_paths, origin)) = &api_server.anonymous_paths
        && !anonymous_paths.contains(path)
    {
        let message = format!("kube-apiserver responds to probes of {path} with 401, because they have no credentials");
        report
            .add_error(PROBE_TARGET, origin, message)
            .set_related(&facts.name, &probe.locate_field("path"))
            .set_help("list the health paths under `anonymous.conditions` in the authentication file");
    }
}

fn format_probe_name(probe: &Probe) -> String {
    match probe.component {
        Some(component) => format!("{component}'s {}", probe.kind),
        None => format!("the {}", probe.kind),
    }
}

/// Long timings may be correct for a program that is not a known component.
fn get_timing_severity(probe: &Probe) -> Severity {
    Severity::from_certainty(probe.component.is_some())
}

fn check_timings(probe: &Probe, report: &mut Report) {
    let Some([initial_delay, period, _timeout, failure_threshold]) = parse_timings(probe, report) else {
        return;
    };
    if probe.kind == LIVENESS_PROBE {
        check_liveness_timings(probe, initial_delay, period, failure_threshold, report);
    }
    if probe.kind != READINESS_PROBE
        && let Some(threshold) = probe.success_threshold.as_deref()
        && !matches!(threshold, "0" | "1")
    {
        let message = format!(
            "the kubelet rejects the pod unless successThreshold of its {} is 1",
            probe.kind
        );
        report.add_error(PROBE_TIMING, &probe.locate_field("successThreshold"), message);
    }
}

/// Returns the values of [`PROBE_TIMINGS`] with defaults applied, or reports the first invalid value.
fn parse_timings(probe: &Probe, report: &mut Report) -> Option<[u64; 4]> {
    let texts = probe.timings.as_ref()?;
    let mut values = [0; 4];
    for (index, timing) in PROBE_TIMINGS.iter().enumerate() {
        let field = timing.field;
        let text = texts[index].as_deref().unwrap_or("0");
        let Ok(value) = text.parse::<u64>() else {
            let message = format!("{} has `{text}` for {field}", format_probe_name(probe));
            report
                .add_error(PROBE_TIMING, &probe.locate_field(field), message)
                .set_help("expected a non-negative integer");
            return None;
        };
        if value > MAX_TIMING_SECONDS && field.ends_with("Seconds") {
            let duration = format_approximate_duration(value);
            let message = format!(
                "{} has {value} for {field}, which is {duration}",
                format_probe_name(probe)
            );
            let help = format!(
                "`{}` is in seconds: if milliseconds were meant, write {}",
                timing.site_key,
                value.div_ceil(1000)
            );
            report
                .add_finding(
                    get_timing_severity(probe),
                    PROBE_TIMING,
                    &probe.locate_field(field),
                    message,
                )
                .set_help(help);
            return None;
        }
        values[index] = if value == 0 { timing.default_value } else { value };
    }
    Some(values)
}

fn check_liveness_timings(probe: &Probe, initial_delay: u64, period: u64, failure_threshold: u64, report: &mut Report) {
    let origin = probe.locate_field("failureThreshold");
    let detection_seconds = period.saturating_mul(failure_threshold);
    if detection_seconds > MAX_DETECTION_SECONDS {
        let machine_name = report.machine_name;
        let duration = format_approximate_duration(detection_seconds);
        let message = format!("{} takes {duration} to detect a failure", format_probe_name(probe));
        report
            .add_finding(get_timing_severity(probe), PROBE_TIMING, &origin, message)
            .set_related(machine_name, &probe.locate_field("periodSeconds"))
            .set_help("the detection time in seconds is `period` times `failures`: reduce one of them");
    }
    // The first attempt follows the initial delay, and the last one causes the restart.
    let startup_seconds = initial_delay.saturating_add(detection_seconds.saturating_sub(period));
    if probe.component.is_some() && !probe.waits_for_startup && startup_seconds < MIN_STARTUP_SECONDS {
        let message = format!(
            "{} restarts the container unless it starts within {startup_seconds} s",
            format_probe_name(probe)
        );
        report
            .add_warning(PROBE_TIMING, &origin, message)
            .set_help("add a startupProbe, or increase the failure threshold");
    }
}

fn format_approximate_duration(seconds: u64) -> String {
    if seconds > 2 * 3600 {
        format!("over {} hours", (seconds - 1) / 3600)
    } else {
        format!("over {} minutes", (seconds - 1) / 60)
    }
}
