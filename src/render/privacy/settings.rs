//! Secrets in flags, and in the other keys of a site that are not the contents of a file or unit.

use indexmap::IndexMap;
use serde_json::{Value as Json, json};

use super::exposure::{create_exposure_error, create_exposure_warning};
use super::uses::SecretUse;
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::model::Machine;
use crate::model::components::{Components, Etcd, Kubelet};
use crate::site::layer::Component;
use crate::tree::{Entry, Node};

/// Moves the flags that hold a secret off the command lines of `machine`. Returns a diagnostic for each of `uses`
/// that remains readable by all users.
pub fn protect_settings(machine: &mut Machine, uses: &[SecretUse]) -> Result<Vec<Diagnostic>, Diagnostics> {
    let mut diagnostics = Vec::new();
    for secret_use in uses {
        let keys = secret_use.get_keys();
        match keys[..] {
            ["flags", component, flag, ..] => {
                let flag = flag.trim_start_matches('-');
                diagnostics.extend(protect_flag(&mut machine.components, component, flag, secret_use)?);
            }
            // Only a warning: the manual for network boot describes this use, and changing it needs a reinstall.
            ["kernel_arguments", ..] => {
                let message = "a kernel argument holds a secret, and every user can read /proc/cmdline";
                let help = "write the secret to a file under `storage.files` instead";
                diagnostics.push(create_exposure_warning(message, &secret_use.span, help));
            }
            _ if is_private_setting(&keys) => {}
            _ => {
                let key_path = keys.join(".");
                let message = format!("`{key_path}` holds a secret, and every user of the machine can read its value");
                let help = "write the value in the site, or under `params`";
                diagnostics.push(create_exposure_error(message, &secret_use.span, help));
            }
        }
    }
    Ok(diagnostics)
}

/// Returns whether the value at `keys` is written only to private files, or is handled by `protect_files` and `protect_units`.
fn is_private_setting(keys: &[&str]) -> bool {
    matches!(
        keys,
        [
            "params" | "proxy" | "env" | "kubelet_config" | "authentication_config" | "ssh_keys" | "taints",
            ..
        ] | ["network", "post_up"]
            | ["cluster", "registries" | "downloads" | "addons", ..]
            | ["passwd", "users", "password_hash" | "ssh_authorized_keys"]
            | ["storage", "luks", "key_file" | "clevis", ..]
            | ["storage", "files", _, "contents" | "append", ..]
            | ["systemd", "units", .., "contents" | "template"]
    )
}

/// Moves `flag` of `component_name` to a private file. Returns an error if the component does not support that.
fn protect_flag(
    components: &mut Components,
    component_name: &str,
    flag: &str,
    secret_use: &SecretUse,
) -> Result<Option<Diagnostic>, Diagnostics> {
    let component_with_flag = components
        .iter_flags()
        .find(|(component, flags)| component.as_str() == component_name && flags.get_value(flag).is_some());
    let Some((component, _)) = component_with_flag else {
        return Ok(None);
    };
    let (flags_with_copy, help) = match (component, &mut components.etcd, &mut components.kubelet) {
        (Component::Etcd, Some(etcd), _) => {
            let is_copied = copy_to_etcd_variable(etcd, flag);
            (
                is_copied.then_some(&mut etcd.args),
                "write names, paths and URLs in the site",
            )
        }
        (Component::Kubelet, _, Some(kubelet)) => {
            let is_copied = copy_to_kubelet_config(kubelet, flag);
            let help = "set the equivalent field of `kubelet_config`, which is a private file";
            (is_copied.then_some(&mut kubelet.args), help)
        }
        _ => (
            None,
            "use `authentication_config`, or a flag that names a file under `storage.files`",
        ),
    };
    let Some(flags) = flags_with_copy else {
        let message = format!("`flags.{component}.{flag}` holds a secret, and every user can read a command line");
        return Ok(Some(create_exposure_error(message, &secret_use.span, help)));
    };
    let null_entry = Entry::from_node(flag, Node::create_null(&secret_use.span));
    let removal = Node::from_entries(&secret_use.span, [null_entry]);
    *flags = std::mem::take(flags).apply_overrides(component, Some(&removal))?;
    Ok(None)
}

/// etcd reads each flag from an `ETCD_*` variable too. Returns false for the flags that other files repeat.
fn copy_to_etcd_variable(etcd: &mut Etcd, flag: &str) -> bool {
    let variable = format!("ETCD_{}", flag.to_uppercase().replace('-', "_"));
    let is_repeated = flag == "name" || ["-urls", "-dir", "-file"].iter().any(|suffix| flag.ends_with(suffix));
    if is_repeated || etcd.env.contains_key(&variable) {
        return false;
    }
    let value = etcd.args.get_value(flag).unwrap_or_default();
    etcd.env.insert(variable, value.to_owned());
    true
}

/// Returns false unless `flag` takes free text and has an equivalent field in the KubeletConfiguration.
fn copy_to_kubelet_config(kubelet: &mut Kubelet, flag: &str) -> bool {
    let (field, value) = match flag {
        "provider-id" => ("providerID", json!(kubelet.args.get_value(flag))),
        "manifest-url" => ("staticPodURL", json!(kubelet.args.get_value(flag))),
        "manifest-url-header" => {
            let occurrences = kubelet.args.iter_values().filter(|(name, _)| *name == flag);
            let Some(headers) = parse_headers(occurrences.map(|(_, value)| value)) else {
                return false;
            };
            ("staticPodURLHeader", headers)
        }
        _ => return false,
    };
    kubelet.config[field] = value;
    true
}

/// Converts `name:value,name:value` lists to a map from each name to its values.
fn parse_headers<'a>(lists: impl Iterator<Item = &'a str>) -> Option<Json> {
    let mut headers = IndexMap::<_, Vec<_>>::new();
    for pair in lists.flat_map(|list| list.split(',')).filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once(':')?;
        headers.entry(name.trim()).or_default().push(value.trim());
    }
    Some(json!(headers))
}
