//! The fuzzer's way in to the parsers of kernel replies.

use crate::conntrack::Flow;
use crate::netlink::messages;
use crate::nft::{Element, ListedRule};
use crate::nft_listing;
use crate::rtnl::{
    Address, AddressedLink, FurtherMac, Hop, Link, Route, RoutingRule, VirtualLink, Vrf,
};

/// Runs every parser of kernel replies over `bytes`, and returns how many accepted something.
pub fn parse_replies(bytes: &[u8]) -> usize {
    let mut accepted = count_accepting_parsers(bytes);
    for message in messages(bytes) {
        if message.status().is_ok() {
            accepted += count_accepting_parsers(message.payload);
        }
    }
    accepted
}

fn count_accepting_parsers(payload: &[u8]) -> usize {
    let outcomes = [
        Link::parse(payload).is_some(),
        VirtualLink::parse(payload).is_some(),
        FurtherMac::parse(payload).is_some(),
        Address::parse(payload).is_some(),
        AddressedLink::parse(payload).is_some(),
        Route::parse(payload).is_some(),
        Hop::parse_all(payload).is_some(),
        RoutingRule::parse(payload).is_some(),
        Vrf::parse(payload).is_some(),
        Flow::parse(payload).is_some(),
        ListedRule::parse(payload).is_some(),
        nft_listing::Rule::parse(payload).is_some(),
        !Element::parse_all(payload).is_empty(),
    ];
    outcomes.into_iter().filter(|accepted| *accepted).count()
}
