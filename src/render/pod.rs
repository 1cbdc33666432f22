//! The static pod manifest of a control-plane component.

use serde_json::{Value as Json, json};

use super::escape::escape_pod_value;
use crate::model::components::{ProbeTiming, StaticPod};
use crate::tree::to_yaml;

pub fn render_manifest(pod: &StaticPod) -> String {
    let mut command = vec![pod.name.to_owned()];
    command.extend(pod.flags.format_arguments().map(|argument| escape_pod_value(&argument)));
    let mut environment = Vec::new();
    for (name, value) in &pod.env {
        environment.push(json!({"name": name, "value": escape_pod_value(value)}));
    }
    let mut volume_mounts = Vec::new();
    let mut volumes = Vec::new();
    for (index, mount) in pod.mounts.iter().enumerate() {
        let name = format!("host-{index}");
        volume_mounts.push(json!({"name": name, "mountPath": mount.path, "readOnly": !mount.writable}));
        // Without a `type`, the runtime creates a missing directory, and also mounts a file or a socket.
        volumes.push(json!({"name": name, "hostPath": {"path": mount.path}}));
    }
    let startup_timing = ProbeTiming {
        initial_delay: 0,
        period: 3,
        timeout: pod.liveness_timing.timeout,
        failures: 100,
    };
    let readiness_timing = ProbeTiming {
        period: 2,
        failures: 3,
        ..startup_timing
    };
    to_yaml(&json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": pod.name,
            "namespace": "kube-system",
            "labels": {"component": pod.name, "tier": "control-plane"},
        },
        "spec": {
            "hostNetwork": true,
            "priorityClassName": "system-node-critical",
            "priority": 2_000_001_000,
            "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": pod.name,
                "image": pod.image,
                "command": command,
                "env": environment,
                "resources": {"requests": {"cpu": pod.cpu_request}},
                "startupProbe": build_probe(pod, pod.liveness_path, startup_timing),
                "livenessProbe": build_probe(pod, pod.liveness_path, pod.liveness_timing),
                "readinessProbe": build_probe(pod, pod.readiness_path, readiness_timing),
                "volumeMounts": volume_mounts,
            }],
            "volumes": volumes,
        },
    }))
}

fn build_probe(pod: &StaticPod, path: &str, timing: ProbeTiming) -> Json {
    json!({
        "httpGet": {"scheme": "HTTPS", "host": pod.address.ip(), "port": pod.address.port(), "path": path},
        "initialDelaySeconds": timing.initial_delay,
        "periodSeconds": timing.period,
        "timeoutSeconds": timing.timeout,
        "failureThreshold": timing.failures,
    })
}
