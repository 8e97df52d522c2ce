//! The target of an iptables rule, and what it does to a packet.

use std::net::{IpAddr, SocketAddr};

use super::options::{Given, parse_mark};
use crate::firewall::packet::Packet;
use crate::firewall::place::Place;
use crate::firewall::ruleset::{Action, Branch};

/// Targets that decide nothing, and change nothing that a rule could ask about here.
const HARMLESS: [&str; 14] = [
    "AUDIT",
    "CHECKSUM",
    "CLASSIFY",
    "CONNSECMARK",
    "CT",
    "DSCP",
    "LOG",
    "NFLOG",
    "SECMARK",
    "SET",
    "TCPMSS",
    "TEE",
    "TOS",
    "TRACE",
];

pub(super) enum Target {
    Plain(Action),
    SetMark {
        value: u32,
        mask: u32,
    },
    SetFlowMark {
        value: u32,
        mask: u32,
    },
    /// Copies these bits of the packet's mark to the flow's.
    SaveMark(u32),
    RestoreMark(u32),
    Dnat(NewEnd),
    Snat(NewEnd),
    Masquerade,
    Redirect(Option<u16>),
    Untrack,
}

/// What NAT does not name, it keeps.
pub(super) struct NewEnd {
    ip: Option<IpAddr>,
    port: Option<u16>,
}

impl Target {
    /// `options` begin with `-j` or `-g`. A rule that has neither only counts.
    pub fn parse(options: &[Given], is_chain: impl Fn(&str) -> bool) -> Target {
        let Some((jump, details)) = options.split_first() else {
            return Target::Plain(Action::Continue);
        };
        let name = jump.value();
        let action = match name {
            _ if is_chain(name) && jump.name == "-g" => Action::Goto(name.into()),
            _ if is_chain(name) => Action::Jump(name.into()),
            "ACCEPT" => Action::Accept,
            "DROP" | "REJECT" => Action::Drop,
            "RETURN" => Action::Return,
            _ => {
                return Target::parse_extension(name, details)
                    .unwrap_or(Target::Plain(Action::Unknown));
            }
        };
        Target::Plain(action)
    }

    fn parse_extension(name: &str, details: &[Given]) -> Option<Target> {
        let detail = |wanted: &str| Some(details.iter().find(|it| it.name == wanted)?.value());
        Some(match name {
            "MARK" => {
                let (value, mask) = parse_mark(detail("--set-xmark")?)?;
                Target::SetMark { value, mask }
            }
            "CONNMARK" if detail("--set-xmark").is_some() => {
                let (value, mask) = parse_mark(detail("--set-xmark")?)?;
                Target::SetFlowMark { value, mask }
            }
            "CONNMARK" if detail("--nfmask") == detail("--ctmask") => {
                let (bits, _) = parse_mark(detail("--nfmask")?)?;
                match detail("--save-mark") {
                    Some(_) => Target::SaveMark(bits),
                    None => Target::RestoreMark(bits),
                }
            }
            "DNAT" => Target::Dnat(NewEnd::parse(detail("--to-destination")?)?),
            "SNAT" => Target::Snat(NewEnd::parse(detail("--to-source")?)?),
            "MASQUERADE" => Target::Masquerade,
            "REDIRECT" => Target::Redirect(detail("--to-ports").map(str::parse).transpose().ok()?),
            "NOTRACK" => Target::Untrack,
            "CT" if detail("--notrack").is_some() => Target::Untrack,
            _ if HARMLESS.contains(&name) => Target::Plain(Action::Continue),
            _ => return None,
        })
    }

    pub fn apply(&self, mut packet: Packet, place: &Place) -> Branch {
        let ends = packet.ends;
        let translated = |packet| Branch::new(packet, Action::Translate);
        match self {
            Target::Plain(action) => return Branch::new(packet, action.clone()),
            Target::SetMark { value, mask } => {
                packet.mark = with_bits(packet.mark, *mask, Some(*value))
            }
            Target::SetFlowMark { value, mask } => {
                packet.flow.mark = with_bits(packet.flow.mark, *mask, Some(*value));
            }
            Target::SaveMark(bits) => {
                let copied = packet.mark.map(|mark| mark & bits);
                packet.flow.mark = with_bits(packet.flow.mark, *bits, copied);
            }
            Target::RestoreMark(bits) => {
                let copied = packet.flow.mark.map(|mark| mark & bits);
                packet.mark = with_bits(packet.mark, *bits, copied);
            }
            Target::Untrack => packet.flow.is_tracked = false,
            Target::Dnat(new) => {
                return translated(packet.with_destination(new.over(ends.destination)));
            }
            Target::Snat(new) => return translated(packet.with_source(new.over(ends.source))),
            Target::Masquerade => {
                let ip = place.masquerading_address(packet.destination());
                return translated(packet.with_source(SocketAddr::new(ip, ends.source.port())));
            }
            Target::Redirect(port) => {
                let ip = place.redirecting_address(packet.source());
                let port = port.unwrap_or(ends.destination.port());
                return translated(packet.with_destination(SocketAddr::new(ip, port)));
            }
        }
        Branch::new(packet, Action::Continue)
    }
}

/// Clears the bits of `mask`, and flips those of `value`.
fn with_bits(mark: Option<u32>, mask: u32, value: Option<u32>) -> Option<u32> {
    if mask == u32::MAX {
        return value;
    }
    Some((mark? & !mask) ^ value?)
}

impl NewEnd {
    /// It is `None` for a range of addresses or ports.
    fn parse(text: &str) -> Option<NewEnd> {
        let (ip, port) = if let Ok(ip) = text.parse() {
            (Some(ip), None)
        } else if let Ok(both) = text.parse::<SocketAddr>() {
            (Some(both.ip()), Some(both.port()))
        } else {
            (None, Some(text.strip_prefix(':')?.parse().ok()?))
        };
        Some(NewEnd { ip, port })
    }

    fn over(&self, old: SocketAddr) -> SocketAddr {
        SocketAddr::new(self.ip.unwrap_or(old.ip()), self.port.unwrap_or(old.port()))
    }
}
