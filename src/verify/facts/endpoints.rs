//! Listeners and outbound connections.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::certificate::{Identity, TrustStore};
use super::setting_value::SettingValue;
use crate::site::{Endpoint, Host};
use crate::verify::location::Origin;
use crate::verify::schema::Component;

/// The API that a port serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Api,
    EtcdClients,
    EtcdPeers,
    Kubelet,
    /// Only health checks and metrics.
    Health(Component),
}

impl Service {
    pub fn get_component(self) -> Component {
        match self {
            Self::Api => Component::ApiServer,
            Self::EtcdClients | Self::EtcdPeers => Component::Etcd,
            Self::Kubelet => Component::Kubelet,
            Self::Health(component) => component,
        }
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::EtcdClients => f.write_str("etcd's client API"),
            Self::EtcdPeers => f.write_str("etcd's peer API"),
            Self::Health(component @ (Component::Etcd | Component::Kubelet)) => {
                write!(f, "{component}'s health endpoint")
            }
            _ => self.get_component().fmt(f),
        }
    }
}

/// An HTTP or HTTPS URL without credentials and path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Url {
    pub is_https: bool,
    pub host: Host,
    pub port: u16,
}

impl Url {
    /// Returns the URL in `text`, and the path and query that follow its authority.
    pub fn parse_with_path(text: &str) -> Option<(Self, &str)> {
        let (scheme, after_scheme) = text.split_once("://")?;
        let is_https = scheme.eq_ignore_ascii_case("https");
        if !is_https && !scheme.eq_ignore_ascii_case("http") {
            return None;
        }
        let authority_length = after_scheme.find(['/', '?']).unwrap_or(after_scheme.len());
        let (authority, path) = after_scheme.split_at(authority_length);
        let host_and_port = authority.rsplit('@').next()?;
        let (host, port) = match host_and_port.rsplit_once(':') {
            Some((host, port)) if !host_and_port.ends_with(']') => (host, port.parse().ok()?),
            _ => (host_and_port, if is_https { 443 } else { 80 }),
        };
        let is_unbracketed_ipv6 = host.contains(':') && !host.starts_with('[');
        if is_unbracketed_ipv6 {
            return None;
        }
        let host = host.parse().ok()?;
        Some((Self { is_https, host, port }, path))
    }

    pub fn get_scheme(&self) -> &'static str {
        if self.is_https { "https" } else { "http" }
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let endpoint = Endpoint {
            host: self.host.clone(),
            port: self.port,
        };
        write!(f, "{}://{endpoint}", self.get_scheme())
    }
}

/// Returns the address of `host`, if resolving it needs no DNS query.
pub fn resolve_literal_address(host: &Host) -> Option<IpAddr> {
    match host {
        Host::Name(name) if &**name == "localhost" => Some(Ipv4Addr::LOCALHOST.into()),
        _ => host.get_ip(),
    }
}

/// The TLS settings of one end of a connection.
#[derive(Clone)]
pub struct TlsCredentials {
    pub identity: SettingValue<Identity>,
    pub trust_store: SettingValue<TrustStore>,
}

impl TlsCredentials {
    pub const UNKNOWN: Self = Self {
        identity: SettingValue::Unknown,
        trust_store: SettingValue::Unknown,
    };
}

#[derive(Clone)]
pub struct Listener {
    pub service: Service,
    pub address: SocketAddr,
    /// `None` for plain HTTP.
    pub tls: Option<TlsCredentials>,
    pub requires_client_certificate: bool,
    pub address_origin: Origin,
    pub port_origin: Origin,
}

impl Listener {
    /// Returns whether the bind address receives connections to `host`, which must refer to the listener's machine.
    pub fn accepts_address(&self, host: &Host) -> bool {
        let bound_ip = self.address.ip();
        if bound_ip.is_unspecified() {
            return true;
        }
        match host {
            Host::Ip(ip) if !ip.is_unspecified() => *ip == bound_ip,
            Host::Name(name) if &**name != "localhost" => !bound_ip.is_loopback(),
            _ => bound_ip.is_loopback(),
        }
    }

    /// Returns the setting that prevents a connection to `requested_port`: the port, or else the bind address.
    pub fn get_mismatch_origin(&self, requested_port: u16) -> &Origin {
        if self.address.port() == requested_port {
            &self.address_origin
        } else {
            &self.port_origin
        }
    }

    pub fn to_url(&self) -> Url {
        Url {
            is_https: self.tls.is_some(),
            host: Host::Ip(self.address.ip()),
            port: self.address.port(),
        }
    }
}

pub struct OutboundConnection {
    /// The component or tool that connects, for messages.
    pub client_name: &'static str,
    /// Whether `url` is the component's own address, which it advertises to clients.
    pub is_advertised: bool,
    pub service: Service,
    pub url: Url,
    pub credentials: TlsCredentials,
    /// The name that the server certificate must contain. `Absent` means the host of `url`; `Unknown` skips the check.
    pub server_name: SettingValue<Host>,
    pub origin: Origin,
}

impl OutboundConnection {
    pub fn from_url(
        client_name: &'static str,
        service: Service,
        url: Url,
        credentials: TlsCredentials,
        origin: &Origin,
    ) -> Self {
        Self {
            client_name,
            is_advertised: false,
            service,
            url,
            credentials,
            server_name: SettingValue::Absent,
            origin: origin.clone(),
        }
    }

    /// Returns the connection of an unknown client to the `url` that `service` advertises.
    pub fn from_advertised_url(service: Service, url: Url, origin: &Origin) -> Self {
        let program_name = service.get_component().get_program_name();
        Self {
            is_advertised: true,
            ..Self::from_url(program_name, service, url, TlsCredentials::UNKNOWN, origin)
        }
    }
}

impl fmt::Display for OutboundConnection {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let verb = if self.is_advertised {
            "advertises"
        } else {
            "connects to"
        };
        write!(f, "{} {verb} {}", self.client_name, self.url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requires_scheme_and_ipv6_brackets_in_url() {
        let normalize_url = |text| Url::parse_with_path(text).map(|(url, path)| format!("{url} {path}"));
        assert_eq!(
            normalize_url("https://[2001:db8::1]/livez?a").unwrap(),
            "https://[2001:db8::1]:443 /livez?a"
        );
        assert_eq!(
            normalize_url("http://user:secret@Host:2379").unwrap(),
            "http://host:2379 "
        );
        for invalid_url in [
            "https://2001:db8::1:2379",
            "192.0.2.1:2379",
            "https://192.0.2.300:1",
            "https://a:70000",
        ] {
            assert_eq!(normalize_url(invalid_url), None);
        }
    }
}
