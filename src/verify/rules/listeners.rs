//! Checks that no two listeners of a machine bind the same address and port.

use crate::verify::facts::endpoints::Listener;
use crate::verify::facts::machine::Facts;
use crate::verify::finding::Report;
use crate::verify::rule_codes::PORT_COLLISION;

pub fn check_port_collisions(machine: &Facts, report: &mut Report) {
    let mut listeners: Vec<_> = machine.listeners.iter().collect();
    // On each port, the unspecified address sorts first.
    listeners.sort_by_key(|listener| {
        let ip = listener.address.ip();
        (listener.address.port(), !ip.is_unspecified(), ip)
    });
    for [first, second] in listeners.array_windows() {
        if has_port_collision(first, second) {
            let message = format!(
                "{} binds {}, which conflicts with {} on {}",
                second.service, second.address, first.service, first.address
            );
            report
                .add_error(PORT_COLLISION, &second.port_origin, message)
                .set_related(&machine.name, &first.port_origin)
                .set_help("change one of the ports, or the process that starts second exits");
        }
    }
}

fn has_port_collision(first: &Listener, second: &Listener) -> bool {
    // etcd serves http and https on one socket if one flag lists both.
    let is_same_socket = first.address == second.address
        && first.address_origin == second.address_origin
        && first.service == second.service;
    let has_overlapping_ip = first.address.ip() == second.address.ip() || first.address.ip().is_unspecified();
    first.address.port() == second.address.port() && has_overlapping_ip && !is_same_socket
}
