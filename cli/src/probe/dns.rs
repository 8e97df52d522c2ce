//! Whether small and large DNS answers reach the probe's pod. Any answer counts, whatever it says.

use std::hash::{BuildHasher, RandomState};
use std::net::{SocketAddr, UdpSocket};

use cleat_cni::{Result, text};
use cleat_net::Namespace;

use super::reach::{anywhere, exchange, failure};
use super::{Tested, Verdict, skipped};

const A: u16 = 1;
const TXT: u16 = 16;
const SRV: u16 = 33;
const DNSKEY: u16 = 48;
const ANY: u16 = 255;
/// The sizes of answer that a query offers to take.
const SMALL: u16 = 512;
const LARGE: u16 = 4096;

/// A domain name, as a message spells it.
#[derive(Clone)]
pub struct Name(Vec<u8>);

impl Name {
    pub fn parse(given: &str) -> Result<Name, String> {
        let labels = given.split('.').filter(|label| !label.is_empty());
        if given.len() > 253 || labels.clone().any(|label| label.len() > 63) {
            return Err(format!(
                "{} is too long for a domain name",
                text::quoted(given)
            ));
        }
        Ok(Name(
            labels
                .flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat())
                .chain([0])
                .collect(),
        ))
    }
}

pub fn server(given: &str) -> Result<SocketAddr, String> {
    let address = given
        .parse()
        .or(given.parse().map(|ip| SocketAddr::new(ip, 53)));
    address.map_err(|_| {
        format!(
            "{} is no address; write one like 10.96.0.10, or with :PORT",
            text::quoted(given)
        )
    })
}

struct Answer {
    length: usize,
    truncated: bool,
}

/// `None` means that nothing came back.
fn ask(
    pod: &Namespace,
    server: SocketAddr,
    name: &Name,
    kind: u16,
    size: u16,
) -> Result<Option<Answer>> {
    let id = (RandomState::new().hash_one(()) as u16).to_be_bytes();
    // One question, with recursion; and an EDNS record that gives the size and asks for signatures.
    let (header, edns) = (
        [1, 0, 0, 1, 0, 0, 0, 0, 0, 1],
        [&[0, 0, 41][..], &size.to_be_bytes(), &[0, 0, 0x80, 0, 0, 0]],
    );
    let query = [
        &id[..],
        &header,
        &name.0,
        &kind.to_be_bytes(),
        &[0, 1],
        &edns.concat(),
    ]
    .concat();
    let socket = pod.enter(|| UdpSocket::bind(anywhere(server.ip(), 0)))??;
    let replied = exchange(&socket, server, &query, |reply| reply.starts_with(&id));
    match replied.map_err(|error| failure(format!("the pod cannot send to {server}: {error}")))? {
        Some((_, from)) if from != server => Err(failure(format!(
            "the answer came from {from} and not from {server}, so a resolver ignores it: the way back skips NAT"
        ))),
        reply => Ok(reply.map(|(bytes, _)| Answer {
            length: bytes.len(),
            truncated: bytes.get(2).is_some_and(|flags| flags & 2 != 0),
        })),
    }
}

/// The name is one that a cluster's server knows, so that it does not wait for another server.
pub fn small(pod: &Namespace, server: SocketAddr) -> Tested {
    let name = Name::parse("kubernetes.default.svc.cluster.local").map_err(failure)?;
    match ask(pod, server, &name, A, SMALL)? {
        Some(answer) => Ok((
            Verdict::Passed,
            format!("{} bytes from {server}", answer.length),
        )),
        None => Err(failure(format!(
            "{server} does not answer the pod; if it answers the node, see the findings on each node"
        ))),
    }
}

/// First has the server say that an answer does not fit a small datagram. Silence after that is the network's.
pub fn large(pod: &Namespace, server: SocketAddr, given: Option<&Name>) -> Tested {
    let root = Name(vec![0]);
    let (name, kinds) = given.map_or((&root, &[DNSKEY, ANY, TXT][..]), |name| {
        (name, &[TXT, ANY, A, SRV])
    });
    for kind in kinds {
        let whole = match ask(pod, server, name, *kind, SMALL)? {
            Some(answer) if answer.truncated => ask(pod, server, name, *kind, LARGE)?,
            Some(answer) if answer.length <= SMALL.into() => continue,
            // The server may be waiting for the root's.
            None if given.is_none() => break,
            unlimited => unlimited,
        };
        return match whole {
            Some(answer) if answer.length > SMALL.into() => Ok((
                Verdict::Passed,
                format!("{} bytes from {server}", answer.length),
            )),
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
