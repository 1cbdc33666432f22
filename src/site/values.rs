//! The scalar types of a site: roles, operating systems, MAC addresses, versions, names, hosts, URLs and digests.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::macros::{define_keyword_enum, impl_serde_as_string};

define_keyword_enum! {
    Role { Controller = "controller", Worker = "worker", Etcd = "etcd" }
}

impl Role {
    /// Returns whether a machine with `roles` runs a kubelet.
    pub fn is_node(roles: &[Role]) -> bool {
        roles.iter().any(|role| *role != Self::Etcd)
    }

    /// Returns whether a machine with `roles` is a controller or an etcd member.
    pub fn is_control_plane(roles: &[Role]) -> bool {
        roles.contains(&Self::Controller) || roles.contains(&Self::Etcd)
    }
}

define_keyword_enum! {
    #[derive(Default)]
    Os { #[default] Flatcar = "flatcar", Fcos = "fcos" }
}

define_keyword_enum! {
    #[derive(Default)]
    Arch { #[default] Amd64 = "amd64", Arm64 = "arm64" }
}

impl Arch {
    pub const HOST: Self = if cfg!(target_arch = "aarch64") {
        Self::Arm64
    } else {
        Self::Amd64
    };

    /// Returns the architecture's name in `uname -m`, which QEMU and Fedora also use.
    pub fn get_uname(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mac(pub [u8; 6]);
impl_serde_as_string!(Mac);

impl FromStr for Mac {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let groups: Vec<&str> = text.split([':', '-', '.']).collect();
        let mut bytes = [0; 6];
        let has_equal_groups =
            matches!(groups.len(), 1 | 3 | 6) && groups.iter().all(|group| group.len() == 12 / groups.len());
        if !has_equal_groups || hex::decode_to_slice(groups.concat(), &mut bytes).is_err() {
            return Err(format!(
                "`{text}` is not a MAC address\nwrite twelve hex digits, as in 52:54:00:ab:cd:ef"
            ));
        }
        let is_multicast = bytes[0] & 1 == 1;
        if is_multicast || bytes == [0; 6] {
            return Err(format!(
                "`{text}` is a multicast or all-zero MAC address\nuse the unicast address of the NIC: check the first two digits"
            ));
        }
        Ok(Self(bytes))
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let [a, b, c, d, e, f] = self.0;
        write!(formatter, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{f:02x}")
    }
}

/// An exact version. Displays without a `v` prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}
impl_serde_as_string!(Version);

impl Version {
    pub const fn from_parts(major: u32, minor: u32, patch: u32) -> Self {
        Self { major, minor, patch }
    }

    /// Returns `(major, minor)`.
    pub fn get_release(self) -> (u32, u32) {
        (self.major, self.minor)
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(VersionRequirement {
                release: (major, minor),
                patch: Some(patch),
            }) => Ok(Self { major, minor, patch }),
            _ => Err(format!(
                "`{text}` is not an exact version\nwrite three numbers, as in 3.6.14"
            )),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

/// A release such as 1.35, or an exact version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VersionRequirement {
    pub release: (u32, u32),
    pub patch: Option<u32>,
}
impl_serde_as_string!(VersionRequirement, ["string", "number"]);

impl VersionRequirement {
    pub fn accepts_version(self, version: Version) -> bool {
        version.get_release() == self.release && self.patch.is_none_or(|patch| patch == version.patch)
    }
}

impl FromStr for VersionRequirement {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers: Result<Vec<u32>, _> = text.trim_start_matches(['v', 'V']).split('.').map(str::parse).collect();
        match numbers.as_deref() {
            Ok(&[major, minor]) => Ok(Self {
                release: (major, minor),
                patch: None,
            }),
            Ok(&[major, minor, patch]) => Ok(Self {
                release: (major, minor),
                patch: Some(patch),
            }),
            _ => Err(format!(
                "`{text}` is not a version\nwrite two or three numbers, as in 1.35 or 1.35.8"
            )),
        }
    }
}

impl fmt::Display for VersionRequirement {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.release.0, self.release.1)?;
        if let Some(patch) = self.patch {
            write!(f, ".{patch}")?;
        }
        Ok(())
    }
}

/// A lower-case DNS name. It is safe as a file name, as a node name, and unquoted in any output format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(String);
impl_serde_as_string!(Name);

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
                && !label.starts_with('-')
                && !label.ends_with('-')
        };
        let name = text.strip_suffix('.').unwrap_or(text);
        if name.len() > 253 || !name.split('.').all(is_label) {
            let help = "use letters, digits, `-` and `.`, with a letter or digit at each end of a label";
            return Err(format!("`{}` is not a valid DNS name\n{help}", text.escape_debug()));
        }
        Ok(Self(name.to_ascii_lowercase()))
    }
}

impl std::ops::Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A DNS name or an IP address. An IPv6 address displays without brackets.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    Ip(IpAddr),
    Name(Name),
}
impl_serde_as_string!(Host);

impl Host {
    pub fn get_ip(&self) -> Option<IpAddr> {
        match self {
            Self::Ip(ip) => Some(*ip),
            Self::Name(_) => None,
        }
    }
}

impl FromStr for Host {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unbracketed = text.strip_circumfix('[', ']').unwrap_or(text);
        if let Ok(ip) = unbracketed.parse() {
            return Ok(Self::Ip(ip));
        }
        if text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
            let help = "write four numbers up to 255, or a DNS name";
            return Err(format!("`{text}` is not a valid IP address\n{help}"));
        }
        text.parse().map(Self::Name)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Ip(ip) => ip.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

/// The API server's `host[:port]`. Displays as a URL authority, with the port and with brackets around IPv6.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub host: Host,
    pub port: u16,
}
impl_serde_as_string!(Endpoint);

impl Endpoint {
    pub const DEFAULT_PORT: u16 = 6443;

    pub fn format_url(&self) -> String {
        format!("https://{self}")
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let authority = text.trim_prefix("https://").trim_end_matches('/');
        if let Ok(host) = authority.parse() {
            let port = Self::DEFAULT_PORT;
            return Ok(Self { host, port });
        }
        if let Some((host, port)) = authority.rsplit_once(':')
            && let (Ok(host), Ok(port @ 1..)) = (host.parse(), port.parse::<u16>())
        {
            return Ok(Self { host, port });
        }
        let help = "write a DNS name or an IP address, followed by `:port` unless the port is 6443";
        Err(format!("`{text}` is not a host and port\n{help}"))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.host {
            Host::Ip(ip) => std::net::SocketAddr::new(*ip, self.port).fmt(f),
            Host::Name(name) => write!(f, "{name}:{}", self.port),
        }
    }
}

/// An http or https URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url(pub url::Url);
impl_serde_as_string!(Url);

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(url) = url::Url::parse(text)
            && matches!(url.scheme(), "http" | "https")
            && !text.contains(char::is_whitespace)
        {
            return Ok(Self(url));
        }
        let help = "start the URL with https:// or http://, and percent-encode any space";
        Err(format!("`{}` is not a URL\n{help}", text.escape_debug()))
    }
}

impl fmt::Display for Url {
    /// Omits the `/` that parsing adds to a URL without a path.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let text = self.0.as_str();
        match self.0.path() {
            "/" => f.write_str(text.trim_end_matches('/')),
            _ => f.write_str(text),
        }
    }
}

/// A SHA-256 digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sha256(pub [u8; 32]);
impl_serde_as_string!(Sha256);

impl Sha256 {
    pub fn from_contents(bytes: impl AsRef<[u8]>) -> Self {
        Self(<sha2::Sha256 as sha2::Digest>::digest(bytes).into())
    }
}

impl FromStr for Sha256 {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut bytes = [0; 32];
        if hex::decode_to_slice(text.trim_prefix("sha256:"), &mut bytes).is_err() {
            let help = "write the 64 hex digits that `sha256sum` prints";
            return Err(format!("`{text}` is not a SHA-256 digest\n{help}"));
        }
        Ok(Self(bytes))
    }
}

impl fmt::Display for Sha256 {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normalizes_every_mac_format() {
        for text in [
            "52:54:00:AB:CD:EF",
            "52-54-00-ab-cd-ef",
            "5254.00ab.cdef",
            "525400abcdef",
        ] {
            assert_eq!(text.parse::<Mac>().unwrap().to_string(), "52:54:00:ab:cd:ef");
        }
        assert!("52:54:0:0ab:cd:ef".parse::<Mac>().is_err());
    }

    #[test]
    fn formats_endpoint_with_port_and_brackets() {
        let format_url = |text: &str| text.parse::<Endpoint>().unwrap().format_url();
        assert_eq!(format_url("API.example.org"), "https://api.example.org:6443");
        assert_eq!(format_url("2001:db8::10"), "https://[2001:db8::10]:6443");
        assert_eq!(format_url("https://[2001:db8::10]:443/"), "https://[2001:db8::10]:443");
    }
}
