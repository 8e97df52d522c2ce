//! A DHCP server's reply.
//!
//! dhcproto finds the options. Their values are read here, because its own decoder panics on some
//! malformed ones, and at others drops all that follow.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::ops::Range;

use cleat_cni::{Cidr, Route};
use cleat_net::datagram::Datagram;
use cleat_net::rtnl;
use dhcproto::v4::borrowed::{DhcpOptionIterator, Message};
use dhcproto::v4::{MessageType, Opcode, OptionCode};
use ipnetwork::{Ipv4Network, ipv4_mask_to_prefix};

use super::lease::Server;
use super::time::Seconds;

/// The fields that hold further options, each after its bit in the option "overload".
const OVERLOADED: [(u8, Range<usize>); 2] = [(1, 108..236), (2, 44..108)];
/// The length of a lease whose server names none.
const USUAL_SECONDS: u32 = 3600;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Offer,
    Ack,
    Nak,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    pub kind: Kind,
    pub transaction: u32,
    pub server: Server,
    pub ip: Ipv4Addr,
    /// `None` if the server gave no subnet mask.
    pub prefix: Option<u8>,
    pub gateway: Option<Ipv4Addr>,
    pub routes: Vec<Route>,
    pub seconds: Seconds,
}

impl Reply {
    /// The error says what is wrong with the reply.
    pub fn parse(datagram: &Datagram) -> Result<Reply, &'static str> {
        let message = Message::new(&datagram.payload).map_err(|_| "it is too short")?;
        if message.opcode() != Opcode::BootReply {
            return Err("it is no reply");
        }
        let options = Options::of(&message, &datagram.payload);
        let kind = match options
            .start_of(OptionCode::MessageType)
            .map(|[kind]| kind.into())
        {
            Some(MessageType::Offer) => Kind::Offer,
            Some(MessageType::Ack) => Kind::Ack,
            Some(MessageType::Nak) => Kind::Nak,
            _ => return Err("it is no offer, ACK or NAK"),
        };
        let identifier = options.start_of::<4>(OptionCode::ServerIdentifier);
        let gateway = options.gateway();
        let reply = Reply {
            kind,
            transaction: message.xid(),
            server: Server {
                ip: identifier.map_or(datagram.from.ip, Ipv4Addr::from),
                mac: datagram.from.mac,
            },
            ip: message.yiaddr(),
            prefix: options.prefix()?,
            gateway,
            routes: options.routes(gateway),
            seconds: options.seconds()?,
        };
        if kind != Kind::Nak && !is_a_hosts(reply.ip) {
            return Err("no host can have its address");
        }
        if kind != Kind::Nak && reply.seconds.lease == 0 {
            return Err("its lease lasts no time");
        }
        Ok(reply)
    }
}

fn is_a_hosts(ip: Ipv4Addr) -> bool {
    !(ip.is_unspecified() || ip.is_loopback() || ip.is_multicast() || ip.is_broadcast())
}

struct Options(BTreeMap<OptionCode, Vec<u8>>);

impl Options {
    fn of(message: &Message, bytes: &[u8]) -> Options {
        let mut options = Options(BTreeMap::new());
        options.add(message.opts());
        let [overload] = options.start_of(OptionCode::OptionOverload).unwrap_or([0]);
        for (bit, field) in OVERLOADED {
            if overload & bit != 0 {
                options.add(DhcpOptionIterator::new(
                    bytes.get(field).unwrap_or_default(),
                ));
            }
        }
        options
    }

    /// A long value comes in several parts, by RFC 3396.
    fn add(&mut self, parts: DhcpOptionIterator) {
        for part in parts {
            self.0.entry(part.code()).or_default().extend(part.data());
        }
    }

    /// An absent option has no bytes.
    fn bytes(&self, code: OptionCode) -> &[u8] {
        self.0.get(&code).map_or(&[], Vec::as_slice)
    }

    /// Some servers send an option twice, so only the start of a longer value is read.
    fn start_of<const N: usize>(&self, code: OptionCode) -> Option<[u8; N]> {
        self.bytes(code).first_chunk().copied()
    }

    fn prefix(&self) -> Result<Option<u8>, &'static str> {
        if self.bytes(OptionCode::SubnetMask).is_empty() {
            return Ok(None);
        }
        let mask = self
            .start_of::<4>(OptionCode::SubnetMask)
            .map(Ipv4Addr::from);
        match mask.map(ipv4_mask_to_prefix) {
            Some(Ok(prefix)) if prefix > 0 => Ok(Some(prefix)),
            _ => Err("its subnet mask is invalid"),
        }
    }

    fn seconds(&self) -> Result<Seconds, &'static str> {
        let number = |code| self.start_of(code).map(u32::from_be_bytes);
        let lease = number(OptionCode::AddressLeaseTime);
        if lease.is_none() && self.0.contains_key(&OptionCode::AddressLeaseTime) {
            return Err("its lease time is cut short");
        }
        Ok(Seconds {
            lease: lease.unwrap_or(USUAL_SECONDS),
            renew: number(OptionCode::Renewal),
            rebind: number(OptionCode::Rebinding),
        })
    }

    fn gateway(&self) -> Option<Ipv4Addr> {
        let first = Ipv4Addr::from(self.start_of::<4>(OptionCode::Router)?);
        is_a_hosts(first).then_some(first)
    }

    /// By RFC 3442, classless routes take the place of all others.
    fn routes(&self, gateway: Option<Ipv4Addr>) -> Vec<Route> {
        if let Some(routes) = classless_routes(self.bytes(OptionCode::ClasslessStaticRoute))
            && !routes.is_empty()
        {
            return routes;
        }
        let mut routes = classful_routes(self.bytes(OptionCode::StaticRoutingTable));
        if let Some(gateway) = gateway {
            routes.extend(route(Ipv4Addr::UNSPECIFIED, 0, gateway));
        }
        routes
    }
}

fn route(destination: Ipv4Addr, prefix: u8, router: Ipv4Addr) -> Option<Route> {
    let destination = Ipv4Network::new(destination, prefix).ok()?;
    let mut route = Route::new(Cidr(destination.into()), Some(router.into()));
    if router.is_unspecified() {
        route.scope = Some(rtnl::Route::LINK_SCOPE);
    }
    Some(route)
}

/// Each is a prefix length, as many bytes of the destination as that covers, and a router. `None`
/// if any is malformed.
fn classless_routes(mut bytes: &[u8]) -> Option<Vec<Route>> {
    let mut routes = Vec::new();
    while let Some((&prefix, rest)) = bytes.split_first() {
        let (start, rest) = rest.split_at_checked(prefix.div_ceil(8).into())?;
        let (router, rest) = rest.split_first_chunk::<4>()?;
        let mut destination = [0; 4];
        destination.get_mut(..start.len())?.copy_from_slice(start);
        routes.push(route(destination.into(), prefix, Ipv4Addr::from(*router))?);
        bytes = rest;
    }
    Some(routes)
}

/// Each is a destination, whose class gives its prefix length, and a router.
fn classful_routes(bytes: &[u8]) -> Vec<Route> {
    let (addresses, _) = bytes.as_chunks::<4>();
    let (pairs, _) = addresses.as_chunks::<2>();
    let mut routes = Vec::new();
    for &[destination, router] in pairs {
        let prefix = match destination[0] {
            0..128 => 8,
            128..192 => 16,
            _ => 24,
        };
        routes.extend(route(destination.into(), prefix, router.into()));
    }
    routes
}

#[cfg(test)]
mod tests {
    use cleat_net::datagram::Endpoint;
    use dhcproto::v4::MAGIC;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    const ACK: [u8; 3] = [53, 1, 5];
    const ROUTER: [u8; 6] = [3, 4, 10, 1, 0, 1];

    fn datagram(options: &[&[u8]]) -> Datagram {
        let mut payload = vec![0; 236];
        payload[0] = 2;
        payload[16..20].copy_from_slice(&[10, 1, 0, 9]);
        payload.extend(MAGIC);
        payload.extend(options.concat());
        let from = Endpoint {
            mac: [2; 6],
            ip: Ipv4Addr::new(10, 1, 0, 1),
            port: 67,
        };
        let to = from;
        Datagram { from, to, payload }
    }

    fn routes(options: &[&[u8]]) -> serde_json::Value {
        json!(Reply::parse(&datagram(options)).unwrap().routes)
    }

    #[test]
    fn classless_routes_replace_the_others_unless_they_are_malformed() {
        let classful = [33, 8, 172, 16, 0, 0, 10, 1, 0, 2];
        let classless = [121, 13, 9, 10, 128, 0, 0, 0, 0, 8, 11, 10, 1, 0, 3];
        assert_eq!(
            routes(&[&ACK, &ROUTER, &classful, &classless]),
            json!([
                {"dst": "10.128.0.0/9", "gw": "0.0.0.0", "scope": 253},
                {"dst": "11.0.0.0/8", "gw": "10.1.0.3"},
            ])
        );
        for malformed in [
            &[121, 3, 24, 10, 2][..],
            &[121, 10, 33, 1, 1, 1, 1, 1, 10, 1, 0, 3],
        ] {
            assert_eq!(
                routes(&[&ACK, malformed, &ROUTER, &classful]),
                json!([
                    {"dst": "172.16.0.0/16", "gw": "10.1.0.2"},
                    {"dst": "0.0.0.0/0", "gw": "10.1.0.1"},
                ])
            );
        }
    }

    #[test]
    fn an_option_goes_on_in_the_overloaded_fields() {
        let mut datagram = datagram(&[&ACK, &[52, 1, 3], &[1, 1, 255]]);
        datagram.payload[108..112].copy_from_slice(&[1, 2, 255, 240]);
        datagram.payload[44..47].copy_from_slice(&[1, 1, 0]);
        assert_eq!(Reply::parse(&datagram).unwrap().prefix, Some(20));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_option_that_is_not_read_changes_nothing(
            code in prop::sample::select(vec![12u8, 15, 80, 81, 82, 94, 119, 151]),
            value in vec(any::<u8>(), 0..6),
        ) {
            let option = [&[code, value.len() as u8], &value[..]].concat();
            let plain = Reply::parse(&datagram(&[&ACK, &ROUTER])).unwrap();
            prop_assert_eq!(Reply::parse(&datagram(&[&option, &ACK, &ROUTER])), Ok(plain));
        }
    }
}
