//! Elements for the table in `table.nft`, which the benchmark loads beforehand.

use std::io;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use crate::netlink::{NETLINK_NETFILTER, Socket, attribute, message};

const TCP: u8 = 6;
const POD_PORT: u16 = 80;
/// A list of more would not fit into an attribute.
const ELEMENTS_PER_MESSAGE: usize = 1024;

// These are from linux/netfilter/nfnetlink.h and linux/netfilter/nf_tables.h.
const NFNL_MSG_BATCH_BEGIN: u16 = 16;
const NFNL_MSG_BATCH_END: u16 = 17;
const NFT_MSG_NEWSETELEM: u16 = 0xa0c;
const NFT_MSG_DELSETELEM: u16 = 0xa0e;
const NFTA_SET_ELEM_LIST_TABLE: u16 = 1;
const NFTA_SET_ELEM_LIST_SET: u16 = 2;
const NFTA_SET_ELEM_LIST_ELEMENTS: u16 = 3;
const NFTA_LIST_ELEM: u16 = 1;
const NFTA_SET_ELEM_KEY: u16 = 1;
const NFTA_SET_ELEM_DATA: u16 = 2;
const NFTA_DATA_VALUE: u16 = 1;
const NLM_F_REQUEST: u16 = 1;
/// An `nfgenmsg` for IPv4 and the subsystem nftables.
const HEADER: [u8; 4] = [2, 0, 0, 10];

pub fn masquerade(ip: Ipv4Addr) -> io::Result<()> {
    let elements = [element(&ip.octets(), None)];
    commit(&messages(NFT_MSG_NEWSETELEM, "masqueraded", &elements))
}

/// Each port has two elements, as with Cleat: where it leads, and that its neighbours' calls are marked.
pub fn publish(ip: Ipv4Addr, ports: RangeInclusive<u16>) -> io::Result<()> {
    let target = [&ip.octets()[..], &POD_PORT.to_be_bytes(), &[0, 0]].concat();
    let targets = messages(
        NFT_MSG_NEWSETELEM,
        "ports",
        &of_ports(ports.clone(), Some(&target)),
    );
    let marks = messages(NFT_MSG_NEWSETELEM, "marked", &of_ports(ports, None));
    commit(&[targets, marks].concat())
}

pub fn withdraw(ports: RangeInclusive<u16>) -> io::Result<()> {
    let keys = of_ports(ports, None);
    let deletions = ["ports", "marked"].map(|set| messages(NFT_MSG_DELSETELEM, set, &keys));
    commit(&deletions.concat())
}

fn of_ports(ports: RangeInclusive<u16>, value: Option<&[u8]>) -> Vec<Vec<u8>> {
    ports
        .map(|port| {
            element(
                &[[TCP, 0], [0, 0], port.to_be_bytes(), [0, 0]].concat(),
                value,
            )
        })
        .collect()
}

fn element(key: &[u8], value: Option<&[u8]>) -> Vec<u8> {
    let mut fields = attribute(NFTA_SET_ELEM_KEY, &attribute(NFTA_DATA_VALUE, key));
    if let Some(value) = value {
        fields.extend(attribute(
            NFTA_SET_ELEM_DATA,
            &attribute(NFTA_DATA_VALUE, value),
        ));
    }
    attribute(NFTA_LIST_ELEM, &fields)
}

fn messages(kind: u16, set: &str, elements: &[Vec<u8>]) -> Vec<u8> {
    let mut all = Vec::new();
    for some in elements.chunks(ELEMENTS_PER_MESSAGE) {
        let payload = [
            HEADER.to_vec(),
            attribute(NFTA_SET_ELEM_LIST_TABLE, b"bare\0"),
            attribute(NFTA_SET_ELEM_LIST_SET, format!("{set}\0").as_bytes()),
            attribute(NFTA_SET_ELEM_LIST_ELEMENTS, &some.concat()),
        ];
        all.extend(message(kind, NLM_F_REQUEST, &payload.concat()));
    }
    all
}

fn commit(messages: &[u8]) -> io::Result<()> {
    let begin = message(NFNL_MSG_BATCH_BEGIN, NLM_F_REQUEST, &HEADER);
    let end = message(NFNL_MSG_BATCH_END, NLM_F_REQUEST, &HEADER);
    Socket::open(NETLINK_NETFILTER)?.send(&[&begin, messages, &end].concat())
}
