//! The command-line flags whose value is a set. Each layer adds members to a set, but replaces any other flag's value.

/// How the members of a set are written on the command line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SetSyntax {
    /// `--flag=a,b`
    Names,
    /// `--flag=a=1,b=2`, where the key identifies the member.
    Pairs,
    /// `--flag=a --flag=b`
    Repeated,
}

/// Returns the syntax of `flags.{component}.{flag}`, or `None` if its value is not a set.
///
/// Cipher suites are not a set, because a site lists them to exclude all others. Neither are ordered preferences.
pub fn get_set_syntax(component: &str, flag: &str) -> Option<SetSyntax> {
    match (component, flag.trim_start_matches('-')) {
        (_, "feature-gates") | ("apiserver", "runtime-config") | ("kubelet", "node-labels") => Some(SetSyntax::Pairs),
        ("kubelet", "system-reserved" | "kube-reserved") => Some(SetSyntax::Pairs),
        ("apiserver", "service-account-key-file") => Some(SetSyntax::Repeated),
        ("apiserver", "enable-admission-plugins" | "disable-admission-plugins" | "authorization-mode")
        | ("apiserver", "api-audiences")
        | ("kubelet", "register-with-taints" | "allowed-unsafe-sysctls")
        | (_, "requestheader-allowed-names" | "requestheader-extra-headers-prefix")
        | (_, "requestheader-username-headers" | "requestheader-uid-headers" | "requestheader-group-headers") => {
            Some(SetSyntax::Names)
        }
        _ => None,
    }
}
