//! Deserializes IP addresses and ranges with help text, which the library types' own errors lack.

use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

use ipnet::IpNet;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};

use crate::tree::Spanned;

const ADDRESS_HELP: &str = "write the address without a prefix length, as in 192.0.2.1 or 2001:db8::1";
const RANGE_HELP: &str = "write the range with its prefix length, as in 10.0.0.0/16 or fd00::/64";
const SHELL_SYNTAX_HELP: &str = "write a reference as \"{{params.name}}\": `${...}` is not expanded";

/// For `#[serde(deserialize_with)]` on a field that holds addresses or ranges.
pub fn deserialize_addresses<'de, D: Deserializer<'de>, T: AddressField>(deserializer: D) -> Result<T, D::Error> {
    T::Decoded::deserialize(deserializer).map(T::from_decoded)
}

/// An address type, possibly nested in `Option`, `Vec` and [`Spanned`].
pub trait AddressField {
    /// The same type, with the address wrapped in [`Parsed`].
    type Decoded: DeserializeOwned;

    fn from_decoded(decoded: Self::Decoded) -> Self;
}

pub trait AddressType: FromStr {
    const DESCRIPTION: &str;
    const HELP: &str;
}

impl AddressType for IpAddr {
    const DESCRIPTION: &str = "IP address";
    const HELP: &str = ADDRESS_HELP;
}

impl AddressType for Ipv4Addr {
    const DESCRIPTION: &str = "IPv4 address";
    const HELP: &str = ADDRESS_HELP;
}

impl AddressType for IpNet {
    const DESCRIPTION: &str = "IPv4 or IPv6 network address";
    const HELP: &str = RANGE_HELP;
}

pub struct Parsed<T>(T);

impl<'de, T: AddressType> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.trim().parse().map(Self).map_err(|_| {
            let help = if text.contains("${") {
                SHELL_SYNTAX_HELP
            } else {
                T::HELP
            };
            D::Error::custom(format!("`{text}` is not a valid {}\n{help}", T::DESCRIPTION))
        })
    }
}

impl<T: AddressType> AddressField for T {
    type Decoded = Parsed<T>;

    fn from_decoded(decoded: Parsed<T>) -> Self {
        decoded.0
    }
}

impl<T: AddressField> AddressField for Spanned<T> {
    type Decoded = Spanned<T::Decoded>;

    fn from_decoded(decoded: Self::Decoded) -> Self {
        Self {
            span: decoded.span,
            value: T::from_decoded(decoded.value),
        }
    }
}

impl<T: AddressField> AddressField for Option<T> {
    type Decoded = Option<T::Decoded>;

    fn from_decoded(decoded: Self::Decoded) -> Self {
        decoded.map(T::from_decoded)
    }
}

impl<T: AddressField> AddressField for Vec<T> {
    type Decoded = Vec<T::Decoded>;

    fn from_decoded(decoded: Self::Decoded) -> Self {
        decoded.into_iter().map(T::from_decoded).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::site::network::Network;
    use crate::tree::parse_test_yaml;

    #[test]
    fn reports_help_for_address_type() {
        for (text, expected_message, expected_help) in [
            (
                "dns: 192.0.2.1/24",
                "`192.0.2.1/24` is not a valid IP address",
                ADDRESS_HELP,
            ),
            ("gateway: '${a}'", "`${a}` is not a valid IP address", SHELL_SYNTAX_HELP),
            (
                "routes: {to: 192.0.2.0}",
                "`192.0.2.0` is not a valid IPv4 or IPv6 network address",
                RANGE_HELP,
            ),
        ] {
            let errors = parse_test_yaml(text).decode_as::<Network>().unwrap_err().0;
            assert_eq!(errors.len(), 1, "{text}");
            assert_eq!(errors[0].message, expected_message);
            assert_eq!(errors[0].help.as_deref(), Some(expected_help));
        }
    }
}
