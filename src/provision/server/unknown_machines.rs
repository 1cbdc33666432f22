//! The machines that sent a boot request with a MAC that is not in the site.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard};

use indexmap::IndexMap;
use serde::Serialize;
use time::OffsetDateTime;

use crate::site::Mac;

/// A client can send any number of MACs, so only the most recent are kept.
const MAX_UNKNOWN_MACHINES: usize = 1000;

/// An element of `unknown` in `/status.json`.
#[derive(Clone, Serialize)]
pub struct UnknownMachine {
    pub mac: Mac,
    /// `None` for a proxyDHCP request.
    address: Option<IpAddr>,
    #[serde(rename = "seen", with = "time::serde::rfc3339")]
    last_request_time: OffsetDateTime,
    /// The values that the firmware reported, such as its serial number.
    labels: BTreeMap<&'static str, String>,
}

/// Ordered by the time of the last request.
#[derive(Default)]
pub struct UnknownMachineCache(Mutex<IndexMap<Mac, UnknownMachine>>);

impl UnknownMachineCache {
    pub fn record_request(&self, mac: Mac, address: Option<IpAddr>, labels: BTreeMap<&'static str, String>) {
        let machine = UnknownMachine {
            mac,
            address,
            last_request_time: OffsetDateTime::now_utc().truncate_to_second(),
            labels,
        };
        let mut machines = self.lock_machines();
        machines.shift_remove(&mac);
        machines.insert(mac, machine);
        if machines.len() > MAX_UNKNOWN_MACHINES {
            machines.shift_remove_index(0);
        }
    }

    pub fn list_newest_first(&self) -> Vec<UnknownMachine> {
        self.lock_machines().values().rev().cloned().collect()
    }

    fn lock_machines(&self) -> MutexGuard<'_, IndexMap<Mac, UnknownMachine>> {
        self.0.lock().expect("no code panics while holding this lock")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_mac(number: u16) -> Mac {
        let [high, low] = number.to_be_bytes();
        Mac([2, 0, 0, 0, high, low])
    }

    #[test]
    fn retains_most_recent_macs_without_duplicates() {
        let cache = UnknownMachineCache::default();
        for number in (0..1500).chain([700]) {
            cache.record_request(create_mac(number), None, BTreeMap::new());
        }
        let machines = cache.list_newest_first();
        assert_eq!(machines.len(), MAX_UNKNOWN_MACHINES);
        assert_eq!(machines[0].mac, create_mac(700));
        assert_eq!(machines[MAX_UNKNOWN_MACHINES - 1].mac, create_mac(500));
    }
}
