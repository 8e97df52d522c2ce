//! Traffic control: token bucket filters, and redirecting a link's incoming traffic.

use std::io;

use nix::errno::Errno;
use nix::libc::{
    ETH_P_ALL, RTM_DELQDISC, RTM_GETQDISC, RTM_GETTFILTER, RTM_NEWQDISC, RTM_NEWTFILTER, TCA_KIND,
    TCA_OPTIONS,
};
use rtnetlink::packet_core::{NLM_F_CREATE, NLM_F_REPLACE};
use rtnetlink::packet_route::tc::TcMessage;

use super::connection::Rtnl;
use super::link::Link;
use super::request::{CREATE_NEW, encode};
use crate::attr::{Reader, Writer};
use crate::error::{Doing, Tolerate};

// The layout of struct tcmsg.
const HEADER_INDEX: usize = 4;
const HEADER_LENGTH: usize = 20;

const TC_H_ROOT: u32 = 0xffff_ffff;
const TC_H_INGRESS: u32 = 0xffff_fff1;
/// The handle that `tc` shows as `ffff:`.
const INGRESS_HANDLE: u32 = 0xffff_0000;
/// The handle that `tc` shows as `1:`.
const TBF_HANDLE: u32 = 0x0001_0000;

const TCA_TBF_PARMS: u16 = 1;
const TCA_TBF_RATE64: u16 = 4;
const TC_LINKLAYER_ETHERNET: u8 = 1;
// The layout of struct tc_tbf_qopt.
const TBF_LINK_LAYER: usize = 1;
const TBF_RATE: usize = 8;
const TBF_LIMIT: usize = 24;
const TBF_BUFFER: usize = 28;
const TBF_LENGTH: usize = 36;
/// The queue holds the burst, and 25 ms of traffic.
const QUEUE_PARTS_OF_A_SECOND: u64 = 40;

const FILTER_PRIORITY: u32 = 1;
const TCA_U32_SEL: u16 = 5;
const TCA_U32_ACT: u16 = 7;
const TC_U32_TERMINAL: u8 = 1;
// The layout of struct tc_u32_sel with one key.
const SELECTOR_FLAGS: usize = 0;
const SELECTOR_KEY_COUNT: usize = 2;
const SELECTOR_LENGTH: usize = 32;

/// A filter's actions are attributes that are numbered by their order.
const FIRST_ACTION: u16 = 1;
const TCA_ACT_KIND: u16 = 1;
const TCA_ACT_OPTIONS: u16 = 2;
const TCA_MIRRED_PARMS: u16 = 2;
const TC_ACT_STOLEN: u32 = 4;
const TCA_EGRESS_REDIR: u32 = 1;
// The layout of struct tc_mirred.
const MIRRED_VERDICT: usize = 8;
const MIRRED_ACTION: usize = 20;
const MIRRED_TARGET: usize = 24;
const MIRRED_LENGTH: usize = 28;

/// A token bucket filter, as the kernel reports it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bucket {
    /// In bytes a second.
    pub rate: u64,
    /// The time that the burst takes at that rate. It ends at about 275 seconds.
    pub burst_ticks: u32,
}

impl Bucket {
    /// The scheduler's clock ticks every 64 ns.
    pub const TICKS_PER_SECOND: u64 = 15_625_000;

    /// What [`Rtnl::limit_rate`] makes of a rate and a burst in bytes.
    pub fn new(rate: u64, burst: u32) -> Bucket {
        let ticks = u64::from(burst) * Bucket::TICKS_PER_SECOND / rate.max(1);
        Bucket {
            rate,
            burst_ticks: cap_to_u32(ticks),
        }
    }
}

fn link_message(link: &Link) -> TcMessage {
    TcMessage::with_index(link.index.cast_signed())
}

/// Starts a request about the token bucket filter at a link's root.
fn tbf_qdisc(link: &Link) -> Writer {
    let mut message = link_message(link);
    message.header.handle = TBF_HANDLE.into();
    message.header.parent = TC_H_ROOT.into();
    Writer(encode(&message)).text(TCA_KIND, "tbf")
}

/// Starts a request about a link's ingress qdisc.
fn ingress_qdisc(link: &Link) -> Writer {
    let mut message = link_message(link);
    message.header.handle = INGRESS_HANDLE.into();
    message.header.parent = TC_H_INGRESS.into();
    Writer(encode(&message))
}

/// A message about the filters of a link's ingress qdisc.
fn ingress_filters(link: &Link) -> TcMessage {
    let mut message = link_message(link);
    message.header.parent = INGRESS_HANDLE.into();
    message
}

/// Sets the 32-bit field at `offset` in one of the kernel's structs.
fn set_field(bytes: &mut [u8], offset: usize, value: u32) {
    bytes[offset..offset + size_of::<u32>()].copy_from_slice(&value.to_ne_bytes());
}

fn cap_to_u32(value: u64) -> u32 {
    u32::try_from(value).unwrap_or(u32::MAX)
}

/// A struct tc_tbf_qopt for an Ethernet link, with no peak rate and no MTU.
fn tbf_parameters(rate: u64, burst: u32) -> [u8; TBF_LENGTH] {
    let queue_bytes = rate / QUEUE_PARTS_OF_A_SECOND + u64::from(burst);
    let burst_ticks = Bucket::new(rate, burst).burst_ticks;
    let mut parameters = [0; TBF_LENGTH];
    parameters[TBF_LINK_LAYER] = TC_LINKLAYER_ETHERNET;
    set_field(&mut parameters, TBF_RATE, cap_to_u32(rate));
    set_field(&mut parameters, TBF_LIMIT, cap_to_u32(queue_bytes));
    set_field(&mut parameters, TBF_BUFFER, burst_ticks);
    parameters
}

/// A request for a filter that takes every packet that `link` receives, and sends it out of `ifb`.
fn redirect_filter(link: &Link, ifb: &Link) -> Writer {
    // The one key is all zeros, and so matches everything.
    let mut selector = [0; SELECTOR_LENGTH];
    selector[SELECTOR_FLAGS] = TC_U32_TERMINAL;
    selector[SELECTOR_KEY_COUNT] = 1;

    let mut mirred = [0; MIRRED_LENGTH];
    set_field(&mut mirred, MIRRED_VERDICT, TC_ACT_STOLEN);
    set_field(&mut mirred, MIRRED_ACTION, TCA_EGRESS_REDIR);
    set_field(&mut mirred, MIRRED_TARGET, ifb.index);
    let action = Writer::default()
        .text(TCA_ACT_KIND, "mirred")
        .nest(TCA_ACT_OPTIONS, |options| {
            options.bytes(TCA_MIRRED_PARMS, &mirred)
        });
    let options = Writer::default()
        .bytes(TCA_U32_SEL, &selector)
        .nest(TCA_U32_ACT, |actions| actions.nested(FIRST_ACTION, &action));

    // A filter's `info` holds its priority in the high half, and its protocol in the low half.
    let all_protocols = (ETH_P_ALL as u16).to_be();
    let mut message = ingress_filters(link);
    message.header.info = FILTER_PRIORITY << u16::BITS | u32::from(all_protocols);
    Writer(encode(&message))
        .text(TCA_KIND, "u32")
        .nested(TCA_OPTIONS, &options)
}

/// The options in a reply, if it is about a qdisc or filter of this kind on `link`.
fn parse_options<'a>(link: &Link, kind: &str, payload: &'a [u8]) -> Option<Reader<'a>> {
    let index = Reader::after(HEADER_INDEX, payload).u32()?;
    let attributes = Reader::after(HEADER_LENGTH, payload);
    if index != link.index || attributes.get(TCA_KIND)?.text() != kind {
        return None;
    }
    attributes.get(TCA_OPTIONS)
}

fn parse_bucket(link: &Link, payload: &[u8]) -> Option<Bucket> {
    let options = parse_options(link, "tbf", payload)?;
    let parameters = options.get(TCA_TBF_PARMS)?;
    // The kernel reports the 64-bit rate only if the 32-bit one cannot hold it.
    let rate = match options.get(TCA_TBF_RATE64).and_then(Reader::u64) {
        Some(rate) => rate,
        None => Reader::after(TBF_RATE, parameters.0).u32()?.into(),
    };
    let burst_ticks = Reader::after(TBF_BUFFER, parameters.0).u32()?;
    Some(Bucket { rate, burst_ticks })
}

fn parse_redirect_target(link: &Link, payload: &[u8]) -> Option<u32> {
    let options = parse_options(link, "u32", payload)?;
    let action = options.get(TCA_U32_ACT)?.get(FIRST_ACTION)?;
    let mirred = action.get(TCA_ACT_OPTIONS)?.get(TCA_MIRRED_PARMS)?;
    Reader::after(MIRRED_TARGET, mirred.0).u32()
}

impl Rtnl {
    /// Limits what a link sends to `rate` bytes a second, with bursts of `burst` bytes.
    pub fn limit_rate(&self, link: &Link, rate: u64, burst: u32) -> io::Result<()> {
        let options = Writer::default()
            .bytes(TCA_TBF_PARMS, &tbf_parameters(rate, burst))
            .bytes(TCA_TBF_RATE64, &rate.to_ne_bytes());
        let request = tbf_qdisc(link).nested(TCA_OPTIONS, &options);
        self.socket
            .change(RTM_NEWQDISC, NLM_F_CREATE | NLM_F_REPLACE, &request.0)
            .doing(format_args!("limit the rate of {}", link.name))
    }

    /// The rate that a link is limited to, in bytes a second.
    pub fn rate_limit(&self, link: &Link) -> io::Result<Option<u64>> {
        Ok(self.bucket(link)?.map(|bucket| bucket.rate))
    }

    /// The token bucket filter of a link.
    pub fn bucket(&self, link: &Link) -> io::Result<Option<Bucket>> {
        let query = encode(&link_message(link));
        let buckets = self
            .socket
            .dump(RTM_GETQDISC, &query, |payload| parse_bucket(link, payload))
            .doing(format_args!("list the qdiscs of {}", link.name))?;
        Ok(buckets.first().copied())
    }

    /// Sends all that `link` receives through the qdisc of `ifb`.
    pub fn redirect_incoming(&self, link: &Link, ifb: &Link) -> io::Result<()> {
        let action = format_args!("redirect {} to {}", link.name, ifb.name);
        let qdisc = ingress_qdisc(link).text(TCA_KIND, "ingress");
        self.socket
            .change(RTM_NEWQDISC, CREATE_NEW, &qdisc.0)
            .doing(action)?;
        let filter = redirect_filter(link, ifb);
        self.socket
            .change(RTM_NEWTFILTER, CREATE_NEW, &filter.0)
            .doing(action)
    }

    /// The index of the link that `link`'s incoming traffic is redirected to.
    pub fn redirection(&self, link: &Link) -> io::Result<Option<u32>> {
        let query = encode(&ingress_filters(link));
        let targets = self
            .socket
            .dump(RTM_GETTFILTER, &query, |payload| {
                parse_redirect_target(link, payload)
            })
            .doing(format_args!("list the filters of {}", link.name))?;
        Ok(targets.first().copied())
    }

    /// Undoes [`Rtnl::limit_rate`] and [`Rtnl::redirect_incoming`], and leaves other qdiscs alone.
    pub fn stop_shaping(&self, link: &Link) -> io::Result<()> {
        if self.redirection(link)?.is_some() {
            self.delete_qdisc(link, &ingress_qdisc(link))?;
        }
        self.delete_qdisc(link, &tbf_qdisc(link))
    }

    /// Deletes a qdisc. It is no error if the qdisc or the link is gone, or another qdisc is in its place.
    fn delete_qdisc(&self, link: &Link, qdisc: &Writer) -> io::Result<()> {
        self.socket
            .change(RTM_DELQDISC, 0, &qdisc.0)
            .tolerate(&[Errno::ENOENT, Errno::EINVAL, Errno::ENODEV])
            .doing(format_args!("remove a qdisc from {}", link.name))?;
        Ok(())
    }
}
