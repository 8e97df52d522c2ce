//! Whether small and large DNS answers reach the probe's pod. Any answer counts, whatever it says.

use std::hash::{BuildHasher, RandomState};
use std::net::{SocketAddr, UdpSocket};

use cleat_cni::{Result, text};
use cleat_net::Namespace;
use simple_dns::rdata::{OPT, RData};
use simple_dns::{
    CLASS, Name, Packet, PacketFlag, QTYPE, Question, ResourceRecord, TYPE, header_buffer,
};

use super::datagram::{ANY_PORT, exchange, wildcard};
use super::report::{Tested, failure, passed, skipped};

const PORT: u16 = 53;
const LONGEST_NAME: usize = 253;
const LONGEST_LABEL: usize = 63;

/// The sizes of answer that a query offers to take.
const SMALL: u16 = 512;
const LARGE: u16 = 4096;
/// The EDNS flag that asks for signatures, which make an answer larger.
const DNSSEC_OK: u32 = 0x8000;

/// A name that a cluster's server knows, so that it does not wait for another server.
const CLUSTER_NAME: &str = "kubernetes.default.svc.cluster.local";
const ROOT: &str = ".";
/// The types of record that may have a large answer: for the root, and for a name that the operator gives.
const LARGE_AT_ROOT: &[QTYPE] = &[
    QTYPE::TYPE(TYPE::DNSKEY),
    QTYPE::ANY,
    QTYPE::TYPE(TYPE::TXT),
];
const LARGE_AT_NAME: &[QTYPE] = &[
    QTYPE::TYPE(TYPE::TXT),
    QTYPE::ANY,
    QTYPE::TYPE(TYPE::A),
    QTYPE::TYPE(TYPE::SRV),
];

pub fn parse_name(given: &str) -> Result<Name<'static>, String> {
    let has_long_label = given.split('.').any(|label| label.len() > LONGEST_LABEL);
    if given.len() > LONGEST_NAME || has_long_label {
        let given = text::quoted(given);
        return Err(format!("{given} is too long for a domain name"));
    }
    Ok(Name::new_unchecked(given).into_owned())
}

pub fn parse_server(given: &str) -> Result<SocketAddr, String> {
    if let Ok(ip) = given.parse() {
        return Ok(SocketAddr::new(ip, PORT));
    }
    given.parse().map_err(|_| {
        let given = text::quoted(given);
        format!("{given} is no address; write one like 10.96.0.10, or with :PORT")
    })
}

pub fn test_small_answer(pod: &Namespace, server: SocketAddr) -> Tested {
    let name = Name::new_unchecked(CLUSTER_NAME);
    match ask(pod, server, &name, TYPE::A.into(), SMALL)? {
        Some(answer) => passed(format!("{} bytes from {server}", answer.length)),
        None => Err(failure(format!(
            "{server} does not answer the pod; if it answers the node, see the findings on each node"
        ))),
    }
}

/// First has the server say that an answer does not fit a small datagram. If the whole answer then does not
/// arrive, the network has lost it.
pub fn test_large_answer(pod: &Namespace, server: SocketAddr, given: Option<&Name>) -> Tested {
    let root = Name::new_unchecked(ROOT);
    let name = given.unwrap_or(&root);
    let record_types = if given.is_some() {
        LARGE_AT_NAME
    } else {
        LARGE_AT_ROOT
    };
    for &record_type in record_types {
        let whole = match ask(pod, server, name, record_type, SMALL)? {
            Some(answer) if answer.truncated => ask(pod, server, name, record_type, LARGE)?,
            // The server ignores the size that it was offered.
            Some(answer) if answer.is_large() => Some(answer),
            Some(_) => continue,
            // The server may be waiting for a root server.
            None if given.is_none() => break,
            None => None,
        };
        return match whole {
            Some(answer) if answer.is_large() => {
                passed(format!("{} bytes from {server}", answer.length))
            }
            Some(_) => skipped(
                "the server sends that answer only over TCP; name a shorter one with --dns-name",
            ),
            None => Err(failure(format!(
                "a large answer from {server} is lost, and a small one is not; compare the MTUs on its way"
            ))),
        };
    }
    skipped("the server gave none; name a record of over 512 bytes with --dns-name")
}

struct Answer {
    length: usize,
    truncated: bool,
}

impl Answer {
    fn is_large(&self) -> bool {
        self.length > SMALL.into()
    }
}

/// Returns `None` if nothing came back. Only the answer's header is read.
fn ask(
    pod: &Namespace,
    server: SocketAddr,
    name: &Name,
    record_type: QTYPE,
    size: u16,
) -> Result<Option<Answer>> {
    // A fresh hasher has random keys, so this is a random number.
    let id = RandomState::new().hash_one(()) as u16;
    let query = query(id, name, record_type, size)?;
    let socket = pod.enter(|| UdpSocket::bind(wildcard(server.ip(), ANY_PORT)))??;
    let is_reply = |bytes: &[u8]| header_buffer::id(bytes) == Ok(id);
    let reply = exchange(&socket, server, &query, is_reply)
        .map_err(|error| failure(format!("the pod cannot send to {server}: {error}")))?;
    let Some(reply) = reply else {
        return Ok(None);
    };
    let sender = reply.sender;
    if sender != server {
        return Err(failure(format!(
            "the answer came from {sender} and not from {server}, so a resolver ignores it: the way back skips NAT"
        )));
    }
    Ok(Some(Answer {
        length: reply.bytes.len(),
        truncated: header_buffer::has_flags(&reply.bytes, PacketFlag::TRUNCATION) == Ok(true),
    }))
}

/// One question, with recursion, that takes an answer of up to `size` bytes.
fn query(id: u16, name: &Name, record_type: QTYPE, size: u16) -> Result<Vec<u8>> {
    let mut packet = Packet::new_query(id);
    packet.set_flags(PacketFlag::RECURSION_DESIRED);
    packet.questions.push(Question {
        qname: name.clone(),
        qtype: record_type,
        qclass: CLASS::IN.into(),
        unicast_response: false,
    });
    // An EDNS record carries its flags in the place of the TTL. `Packet::opt_mut` cannot set them.
    let edns = RData::OPT(OPT {
        udp_packet_size: size,
        version: 0,
        opt_codes: Vec::new(),
    });
    let record = ResourceRecord::new(Name::new_unchecked(ROOT), CLASS::IN, DNSSEC_OK, edns);
    packet.additional_records.push(record);
    packet
        .build_bytes_vec()
        .map_err(|error| failure(format!("cannot write a query for {name}: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_asks_for_recursion_and_signatures() {
        let header = b"\x12\x34\x01\0\0\x01\0\0\0\0\0\x01";
        let type_and_class = b"\0\x30\0\x01";
        let edns = b"\0\0\x29\x10\0\0\0\x80\0\0\0";
        for (given, encoded) in [
            (".", "\0"),
            ("_a.b", "\x02_a\x01b\0"),
            (".a..b.", "\x01a\x01b\0"),
        ] {
            let name = parse_name(given).unwrap();
            assert_eq!(
                query(0x1234, &name, TYPE::DNSKEY.into(), LARGE).unwrap(),
                [header, encoded.as_bytes(), type_and_class, edns].concat()
            );
        }
    }
}
