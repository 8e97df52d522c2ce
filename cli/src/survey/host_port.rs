//! A host port as an operator names one: `8080`, or `8080/udp`.

use std::fmt::{self, Display};
use std::str::FromStr;

use cleat_cni::text;
use cleat_engine::record::{Mapping, Protocol};

#[derive(Clone, Copy)]
pub struct HostPort {
    number: u16,
    /// `None` stands for every protocol.
    protocol: Option<Protocol>,
}

impl HostPort {
    /// Whether the mapping publishes this port.
    pub fn names(self, mapping: &Mapping) -> bool {
        self.number == mapping.host_port
            && self
                .protocol
                .is_none_or(|protocol| protocol == mapping.protocol)
    }

    fn parse(given: &str) -> Option<HostPort> {
        let Some((number, protocol)) = given.split_once('/') else {
            return Some(HostPort {
                number: given.parse().ok()?,
                protocol: None,
            });
        };
        let protocol = Protocol::ALL
            .into_iter()
            .find(|known| known.name().eq_ignore_ascii_case(protocol))?;
        Some(HostPort {
            number: number.parse().ok()?,
            protocol: Some(protocol),
        })
    }
}

impl FromStr for HostPort {
    type Err = String;

    fn from_str(given: &str) -> Result<HostPort, String> {
        HostPort::parse(given).ok_or_else(|| {
            let given = text::quoted(given);
            format!("{given} is no host port; write one like 8080 or 53/udp")
        })
    }
}

impl Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.protocol {
            Some(protocol) => write!(f, "{}/{}", self.number, protocol.name()),
            None => write!(f, "{}", self.number),
        }
    }
}
