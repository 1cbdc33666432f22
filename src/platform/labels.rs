//! The node labels that a kubelet may set on its own node.

/// Returns whether the kubelet exits when `key` is in `--node-labels`.
pub fn is_reserved_label(key: &str) -> bool {
    let Some((prefix, name)) = key.split_once('/') else {
        return false;
    };
    let is_in_domain = |domain: &str| {
        let subdomain = prefix.strip_suffix(domain);
        subdomain.is_some_and(|subdomain| subdomain.is_empty() || subdomain.ends_with('.'))
    };
    let is_allowed = match prefix {
        "kubernetes.io" => matches!(name, "hostname" | "arch" | "os"),
        "beta.kubernetes.io" => matches!(name, "instance-type" | "arch" | "os"),
        "topology.kubernetes.io" | "failure-domain.beta.kubernetes.io" => matches!(name, "zone" | "region"),
        _ => is_in_domain("node.kubernetes.io") || is_in_domain("kubelet.kubernetes.io"),
    };
    (is_in_domain("kubernetes.io") || is_in_domain("k8s.io")) && !is_allowed
}
