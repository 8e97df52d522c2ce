//! Which of a record's rules are assigned to iptables.

use crate::node::Backend;
use crate::record::{Opening, Parts, Record};

/// The parts of which iptables holds some rules.
pub fn assigned_parts(record: &Record) -> Parts {
    let has_opening = matches!(record.opening(), Some(Opening::Iptables(_)));
    Parts {
        interface: record.masquerade == Some(Backend::Iptables),
        ports: record.ports_in(Backend::Iptables).is_some(),
        firewall: has_opening || record.isolation_in(Backend::Iptables).is_some(),
    }
}

/// Assigns the NAT rules among `parts` to iptables. This changes only the record in memory.
pub fn assign(record: &mut Record, parts: Parts) {
    if parts.interface && record.masquerade.is_some() {
        record.masquerade = Some(Backend::Iptables);
    }
    if parts.ports
        && let Some(ports) = &mut record.ports
    {
        ports.backend = Backend::Iptables;
    }
}
