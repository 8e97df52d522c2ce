//! Running the expressions of one rule, on registers whose bytes may be unknown.

use std::cmp::Ordering;
use std::net::SocketAddr;

use cleat_net::nft_listing::{Expression, Mark, Side, Source, Use, Verdict};
use cleat_net::{Family, ip_from};

use super::sets::Sets;
use super::sources::{self, Bytes};
use crate::firewall::packet::Packet;
use crate::firewall::place::Place;
use crate::firewall::ruleset::{Action, Branch, Member};

const REGISTER_BYTES: usize = 64;
/// A load fills its last register up with zeros.
const ONE_REGISTER: usize = 4;
/// A choice among more numbers than this is taken as unknown.
const MOST_CHOICES: u32 = 1024;

pub(super) fn run(
    expressions: &[Expression],
    sets: &Sets,
    packet: &Packet,
    place: &Place,
) -> Vec<Branch> {
    let mut branches = Vec::new();
    let machine = Machine {
        sets,
        place,
        registers: [None; REGISTER_BYTES],
        packet: *packet,
        is_doubtful: false,
        member: None,
        has_chosen: false,
    };
    machine.run(expressions, &mut branches);
    let changes_nothing =
        |branch: &Branch| branch.action == Action::Continue && branch.packet == *packet;
    if branches.iter().all(changes_nothing) {
        return Vec::new();
    }
    branches
}

#[derive(Clone)]
struct Machine<'a> {
    sets: &'a Sets,
    place: &'a Place<'a>,
    registers: [Option<u8>; REGISTER_BYTES],
    packet: Packet,
    is_doubtful: bool,
    member: Option<Member>,
    /// Only a rule's first choice is followed in all its cases.
    has_chosen: bool,
}

enum Next {
    Expression,
    /// Either the next expression, or the next rule.
    Unsure,
    End(Action),
}

impl Next {
    fn if_passed(passed: Option<bool>) -> Next {
        match passed {
            Some(true) => Next::Expression,
            Some(false) => Next::End(Action::Continue),
            None => Next::Unsure,
        }
    }
}

impl Machine<'_> {
    fn run(mut self, expressions: &[Expression], branches: &mut Vec<Branch>) {
        for (index, expression) in expressions.iter().enumerate() {
            if let Expression::Load {
                source: Source::Choice { first, count },
                into,
            } = expression
                && *count <= MOST_CHOICES
                && !self.has_chosen
            {
                self.has_chosen = true;
                for chosen in 0..*count {
                    let mut machine = self.clone();
                    machine.store(*into, sources::number(first.wrapping_add(chosen)));
                    machine.run(&expressions[index + 1..], branches);
                }
                return;
            }
            match self.step(expression) {
                Next::Expression => {}
                Next::Unsure => {
                    branches.push(self.branch(Action::Continue));
                    self.is_doubtful = true;
                }
                Next::End(action) => return branches.push(self.branch(action)),
            }
        }
        branches.push(self.branch(Action::Continue));
    }

    fn branch(&self, action: Action) -> Branch {
        Branch {
            is_doubtful: self.is_doubtful,
            member: self.member.clone(),
            ..Branch::new(self.packet, action)
        }
    }

    fn step(&mut self, expression: &Expression) -> Next {
        match expression {
            Expression::Load { source, into } => {
                match sources::load(source, &self.packet, self.place) {
                    Some(bytes) => self.store(*into, bytes),
                    None => return Next::End(Action::Continue),
                }
            }
            Expression::SetMark { mark, from } => self.set_mark(*mark, *from),
            Expression::Compare {
                register,
                value,
                accepted,
            } => {
                return Next::if_passed(self.compares(*register, value, accepted));
            }
            Expression::Range {
                register,
                low,
                high,
                is_negated,
            } => {
                let bytes = self.value(*register, low.len());
                let is_inside = bytes.map(|bytes| *low <= bytes && bytes <= *high);
                return Next::if_passed(is_inside.map(|is_inside| is_inside != *is_negated));
            }
            Expression::Bitwise {
                from,
                into,
                mask,
                xor,
            } => self.mask(*from, *into, mask, xor),
            Expression::ByteOrder {
                from,
                into,
                length,
                size,
            } => {
                let mut bytes = self.bytes(*from, *length);
                if cfg!(target_endian = "little") {
                    bytes.chunks_exact_mut(*size).for_each(<[_]>::reverse);
                }
                self.store(*into, bytes);
            }
            Expression::Lookup { set, key, usage } => return self.look_up(set, *key, *usage),
            Expression::Verdict(verdict) => return Next::End(action_of(verdict)),
            Expression::Translate { family, .. } if *family != self.packet.family() => {}
            Expression::Translate {
                side,
                address,
                port,
                ..
            } => {
                let action = self.translate(*side, *address, *port);
                return Next::End(action.unwrap_or(Action::Unknown));
            }
            Expression::Masquerade => return Next::End(self.masquerade()),
            Expression::Redirect { port } => {
                return Next::End(self.redirect(*port).unwrap_or(Action::Unknown));
            }
            Expression::Untrack => self.packet.flow.is_tracked = false,
            Expression::Harmless => {}
            Expression::UnknownTest => return Next::Unsure,
            Expression::UnknownAction => return Next::End(Action::Unknown),
        }
        Next::Expression
    }

    fn store(&mut self, register: usize, mut bytes: Bytes) {
        bytes.resize(bytes.len().next_multiple_of(ONE_REGISTER), Some(0));
        for (slot, byte) in self.registers.iter_mut().skip(register).zip(bytes) {
            *slot = byte;
        }
    }

    fn bytes(&self, register: usize, length: usize) -> Bytes {
        self.registers
            .iter()
            .copied()
            .skip(register)
            .take(length)
            .collect()
    }

    /// The bytes, if all of them are known.
    fn value(&self, register: usize, length: usize) -> Option<Vec<u8>> {
        self.bytes(register, length).into_iter().collect()
    }

    fn compares(&self, register: usize, value: &[u8], accepted: &[Ordering]) -> Option<bool> {
        // The first byte that differs decides, whatever follows it.
        for (byte, other) in self.bytes(register, value.len()).into_iter().zip(value) {
            let ordering = byte?.cmp(other);
            if ordering != Ordering::Equal {
                return Some(accepted.contains(&ordering));
            }
        }
        Some(accepted.contains(&Ordering::Equal))
    }

    fn mask(&mut self, from: usize, into: usize, mask: &[u8], xor: &[u8]) {
        let mut bytes = self.bytes(from, mask.len());
        for ((byte, mask), xor) in bytes.iter_mut().zip(mask).zip(xor) {
            let masked = if *mask == 0 {
                Some(0)
            } else {
                byte.map(|byte| byte & mask)
            };
            *byte = masked.map(|masked| masked ^ xor);
        }
        self.store(into, bytes);
    }

    fn set_mark(&mut self, mark: Mark, from: usize) {
        let bytes = self.value(from, size_of::<u32>());
        let value = bytes.and_then(|bytes| Some(u32::from_ne_bytes(bytes.try_into().ok()?)));
        match mark {
            Mark::OfPacket => self.packet.mark = value,
            Mark::OfFlow => self.packet.flow.mark = value,
        }
    }

    fn look_up(&mut self, set: &str, register: usize, usage: Use) -> Next {
        let key = self
            .sets
            .key_length(set)
            .and_then(|length| self.value(register, length));
        let Some(Ok(found)) = key.map(|key| self.sets.find(set, key)) else {
            return match usage {
                Use::MustBeMember | Use::MustNotBeMember => Next::Unsure,
                Use::AsVerdict | Use::IntoRegister(_) => Next::End(Action::Unknown),
            };
        };
        let Some(member) = found else {
            return Next::if_passed(Some(usage == Use::MustNotBeMember));
        };
        if matches!(usage, Use::AsVerdict | Use::IntoRegister(_)) {
            self.member = Some(Member {
                map: set.into(),
                comment: member.comment,
            });
        }
        match usage {
            Use::MustBeMember => Next::Expression,
            Use::MustNotBeMember => Next::End(Action::Continue),
            Use::AsVerdict => Next::End(member.verdict.as_ref().map_or(Action::Unknown, action_of)),
            Use::IntoRegister(register) => {
                self.store(register, sources::known(&member.value));
                Next::Expression
            }
        }
    }

    /// The port in the register, or with no register the one that `old` has.
    fn port(&self, register: Option<usize>, old: SocketAddr) -> Option<u16> {
        let Some(register) = register else {
            return Some(old.port());
        };
        let bytes = self.value(register, size_of::<u16>())?;
        Some(u16::from_be_bytes(bytes.try_into().ok()?))
    }

    fn translate(
        &mut self,
        side: Side,
        address: Option<usize>,
        port: Option<usize>,
    ) -> Option<Action> {
        let mut end = match side {
            Side::Source => self.packet.ends.source,
            Side::Destination => self.packet.ends.destination,
        };
        if let Some(register) = address {
            let length = Family::of(end.ip()).pick(4, 16);
            end.set_ip(ip_from(&self.value(register, length)?)?);
        }
        end.set_port(self.port(port, end)?);
        self.packet = match side {
            Side::Source => self.packet.with_source(end),
            Side::Destination => self.packet.with_destination(end),
        };
        Some(Action::Translate)
    }

    fn masquerade(&mut self) -> Action {
        let mut source = self.packet.ends.source;
        source.set_ip(self.place.masquerading_address(self.packet.destination()));
        self.packet = self.packet.with_source(source);
        Action::Translate
    }

    fn redirect(&mut self, port: Option<usize>) -> Option<Action> {
        let ip = self.place.redirecting_address(self.packet.source());
        let port = self.port(port, self.packet.ends.destination)?;
        self.packet = self.packet.with_destination(SocketAddr::new(ip, port));
        Some(Action::Translate)
    }
}

fn action_of(verdict: &Verdict) -> Action {
    match verdict {
        Verdict::Accept => Action::Accept,
        Verdict::Drop => Action::Drop,
        Verdict::Continue => Action::Continue,
        Verdict::Return => Action::Return,
        Verdict::Jump(chain) => Action::Jump(chain.clone()),
        Verdict::Goto(chain) => Action::Goto(chain.clone()),
        Verdict::Unknown => Action::Unknown,
    }
}
