//! The keys of a layer: `defaults`, a profile or a machine. The doc comments of the fields are the user's reference.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::macros::{define_keyword_enum, impl_serde_as_string};
use super::network::Network;
use super::values::{Arch, Host, Mac, Name, Os, Role};
use crate::ignition::butane;
use crate::tree::{Node, Spanned, TextOr};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Layer {
    /// Machines only: the host name, which is also the node name.
    pub name: Option<Spanned<Name>>,
    /// Profiles only: selects the machines to which the profile applies without `extends`. Every condition must be true.
    #[serde(rename = "match")]
    #[schemars(with = "Option<Match>")]
    pub selector: Option<Node>,
    /// Profiles to apply before this layer.
    pub extends: Vec<String>,
    /// The machine's roles. A controller is tainted unless it is also a worker.
    pub roles: Vec<Role>,
    /// The operating system. Default: flatcar.
    pub os: Os,
    /// The CPU architecture. Default: amd64.
    pub arch: Arch,
    /// The machine's primary address with its prefix length, or one per address family. Required.
    pub address: Vec<Spanned<Address>>,
    /// The MAC address of the NIC that has `address`. Network boot identifies the machine by it.
    pub mac: Option<Spanned<Mac>>,
    /// The gateway, DNS servers, routes and additional interfaces.
    pub network: Network,
    /// SSH public keys for the user `core`. Each is the text of a key, or a `file` of keys.
    pub ssh_keys: Vec<TextOr<SshKey, KeyFile>>,
    /// The node's labels.
    #[schemars(with = "BTreeMap<String, Scalar>")]
    pub labels: Option<Node>,
    /// The node's taints, each `key[=value]:Effect`.
    pub taints: Vec<Spanned<String>>,
    /// Command-line flags, without leading dashes. A list repeats the flag, and null removes it. If the flag's value is a set, the members are added to it.
    pub flags: PerComponent<Node>,
    /// Host paths to mount in a static pod. Each is a path, which is mounted read-only, or a map.
    pub mounts: PerPod<Vec<Spanned<TextOr<String, Mount>>>>,
    /// Environment variables, by name.
    pub env: PerComponent<Node>,
    /// Settings to merge into the KubeletConfiguration.
    pub kubelet_config: Option<Node>,
    /// Settings to merge into the API server's AuthenticationConfiguration. Configure OIDC here.
    pub authentication_config: Option<Node>,
    /// The timing of each liveness probe. The host, port and path are derived from the component's settings.
    pub probes: PerComponent<Probe>,
    /// An HTTP proxy for the downloads, containerd and the kubelet.
    pub proxy: Option<Proxy>,
    /// NTP servers.
    pub ntp: Vec<Host>,
    /// Whether the machine reboots automatically after an OS update. Default: false, because the reboots are not coordinated.
    pub auto_reboot: bool,
    /// For network boot: the device to install to, or `none` to run a worker from memory.
    pub install_disk: Option<Spanned<InstallDisk>>,
    /// User-defined values for references and `match`.
    pub params: Option<Node>,
    /// The codes of the rules whose findings are suppressed for this machine.
    pub waive: Vec<Spanned<String>>,
    /// Butane's `storage` section.
    #[schemars(with = "Option<butane::Storage>")]
    pub storage: Option<Node>,
    /// Butane's `systemd` section.
    #[schemars(with = "Option<butane::Systemd>")]
    pub systemd: Option<Node>,
    /// Butane's `passwd` section.
    #[schemars(with = "Option<butane::Passwd>")]
    pub passwd: Option<Node>,
    /// Butane's `kernel_arguments` section.
    #[schemars(with = "Option<butane::KernelArguments>")]
    pub kernel_arguments: Option<Node>,
    /// Existing `.bu` or `.ign` files, merged last. References in them are not resolved.
    #[schemars(with = "Vec<String>")]
    pub snippets: Option<Node>,
}

/// The types that YAML may give an unquoted scalar. Used only in the schema.
#[derive(JsonSchema)]
#[schemars(inline, untagged, description = "")]
pub enum Scalar {
    Text(String),
    Number(f64),
    Boolean(bool),
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Match {
    /// A pattern for the machine's name, with `*` and `?` as wildcards. A list matches if any item does.
    pub name: Vec<String>,
    /// A role that the machine has. A list matches if any item does.
    pub role: Vec<Role>,
    /// The machine's operating system.
    pub os: Option<Os>,
    /// Values that the machine's `params` have. A list matches if any item does.
    pub params: Option<Node>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyFile {
    /// A `.pub` or `authorized_keys` file.
    pub file: String,
}

define_keyword_enum! {
    Component {
        Kubelet = "kubelet",
        Etcd = "etcd",
        Apiserver = "apiserver",
        ControllerManager = "controller_manager",
        Scheduler = "scheduler",
    }
}

define_keyword_enum! {
    Pod { Apiserver = "apiserver", ControllerManager = "controller_manager", Scheduler = "scheduler" }
}

pub type PerComponent<T> = BTreeMap<Component, T>;
pub type PerPod<T> = BTreeMap<Pod, T>;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    /// The path, on the host and in the pod.
    pub path: String,
    /// Whether the mount is writable. Default: false.
    #[serde(default)]
    pub writable: bool,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Probe {
    /// Seconds before the first check.
    pub initial_delay: Option<u32>,
    /// Seconds between checks.
    pub period: Option<u32>,
    /// Seconds after which a check times out.
    pub timeout: Option<u32>,
    /// The number of consecutive failed checks that causes a restart.
    pub failures: Option<u32>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Proxy {
    /// The proxy for http URLs.
    pub http: Option<Spanned<String>>,
    /// The proxy for https URLs.
    pub https: Option<Spanned<String>>,
    /// Additional names and ranges that bypass the proxy. The cluster's names and ranges are added automatically.
    pub no_proxy: Vec<Spanned<String>>,
}

/// A machine's IP address with its prefix length.
#[derive(Clone, Copy, Debug)]
pub struct Address(pub IpNet);
impl_serde_as_string!(Address);

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(address) = text.parse() {
            return Ok(Self(address));
        }
        let Ok(ip) = text.parse::<std::net::IpAddr>() else {
            let help = "write the address as in 192.0.2.11/24 or 2001:db8::11/64";
            return Err(format!("`{text}` is not an address with a prefix length\n{help}"));
        };
        let example_length = if ip.is_ipv4() { 24 } else { 64 };
        let help = format!("add the subnet's prefix length, as in {text}/{example_length}");
        Err(format!("`{text}` has no prefix length\n{help}"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One line of `authorized_keys`.
#[derive(Clone, Debug, PartialEq)]
pub struct SshKey(String);
impl_serde_as_string!(SshKey);

impl FromStr for SshKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // A key blob starts with the 32-bit length of its type name. The three zero bytes are `AAAA` in base64.
        let words: Vec<_> = text.split(' ').filter(|word| !word.is_empty()).collect();
        let has_key = words
            .array_windows()
            .any(|[key_type, blob]| key_type.contains('-') && blob.starts_with("AAAA"));
        if !has_key || text.contains(char::is_control) {
            let help = "paste one line of a `.pub` file, or name the file: {file: ~/.ssh/id_ed25519.pub}";
            return Err(format!("this is not an SSH public key\n{help}"));
        }
        Ok(Self(text.into()))
    }
}

impl fmt::Display for SshKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum InstallDisk {
    /// The machine runs from memory.
    None,
    Device(String),
}
impl_serde_as_string!(InstallDisk);

impl FromStr for InstallDisk {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"/:._-+@=".contains(&byte);
        match text.strip_prefix("/dev/") {
            Some(name) if !name.is_empty() && name.bytes().all(is_allowed) => Ok(Self::Device(text.into())),
            _ if text.eq_ignore_ascii_case("none") => Ok(Self::None),
            _ => Err(format!(
                "`{}` is not a device path\nwrite a path under /dev/disk/by-id or by-path, or `none` to run from memory",
                text.escape_debug()
            )),
        }
    }
}

impl fmt::Display for InstallDisk {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::None => f.write_str("none"),
            Self::Device(path) => f.write_str(path),
        }
    }
}
