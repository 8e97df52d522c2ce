//! Traffic control: a link's qdiscs, and token bucket filters.

use std::io;

use nix::errno::Errno;
use nix::libc::{RTM_DELQDISC, RTM_GETQDISC, RTM_NEWQDISC, TCA_KIND, TCA_OPTIONS};
use rtnetlink::packet_core::{NLM_F_CREATE, NLM_F_REPLACE};
use rtnetlink::packet_route::tc::TcMessage;

use super::connection::Rtnl;
use super::link::Link;
use super::request::{CREATE_NEW, encode};
use crate::attr::{Reader, Writer};
use crate::error::{Doing, Tolerate};

// The layout of struct tcmsg.
const HEADER_INDEX: usize = 4;
pub(super) const HEADER_HANDLE: usize = 8;
const HEADER_PARENT: usize = 12;
pub(super) const HEADER_INFO: usize = 16;
pub(super) const HEADER_LENGTH: usize = 20;

const TC_H_ROOT: u32 = 0xffff_ffff;
/// The handle of a qdisc that the kernel gave a link by itself.
const DEFAULT_HANDLE: u32 = 0;
/// The handle that `tc` shows as `c1ea:`.
const BACKSTOP_HANDLE: u32 = 0xc1ea_0000;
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

pub(super) struct Qdisc {
    pub kind: String,
    handle: u32,
}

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

pub(super) fn link_message(link: &Link) -> TcMessage {
    TcMessage::with_index(link.index.cast_signed())
}

/// Starts a request about the token bucket filter at a link's root.
fn tbf_qdisc(link: &Link, handle: u32) -> Writer {
    let mut message = link_message(link);
    message.header.handle = handle.into();
    message.header.parent = TC_H_ROOT.into();
    Writer(encode(&message)).text(TCA_KIND, "tbf")
}

/// Sets the 32-bit field at `offset` in one of the kernel's structs.
pub(super) fn set_field(bytes: &mut [u8], offset: usize, value: u32) {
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

fn tbf_options(rate: u64, burst: u32) -> Writer {
    Writer::default()
        .bytes(TCA_TBF_PARMS, &tbf_parameters(rate, burst))
        .bytes(TCA_TBF_RATE64, &rate.to_ne_bytes())
}

/// The options in a reply, if it is about a qdisc or filter of this kind on `link`.
pub(super) fn parse_options<'a>(link: &Link, kind: &str, payload: &'a [u8]) -> Option<Reader<'a>> {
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

fn parse_qdisc(link: &Link, parent: u32, payload: &[u8]) -> Option<Qdisc> {
    let field = |offset| Reader::after(offset, payload).u32();
    if field(HEADER_INDEX)? != link.index || field(HEADER_PARENT)? != parent {
        return None;
    }
    Some(Qdisc {
        kind: Reader::after(HEADER_LENGTH, payload).get(TCA_KIND)?.text(),
        handle: field(HEADER_HANDLE)?,
    })
}

impl Rtnl {
    /// Limits what a link sends to `rate` bytes a second, with bursts of `burst` bytes.
    pub fn limit_rate(&self, link: &Link, rate: u64, burst: u32) -> io::Result<()> {
        let request = tbf_qdisc(link, TBF_HANDLE).nested(TCA_OPTIONS, &tbf_options(rate, burst));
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

    /// Undoes [`Rtnl::limit_rate`].
    pub(super) fn lift_rate_limit(&self, link: &Link) -> io::Result<()> {
        self.delete_qdisc(link, &tbf_qdisc(link, TBF_HANDLE))
    }

    /// Whether [`Rtnl::limit_rate`] would take the place of another program's qdisc.
    pub fn has_foreign_root_qdisc(&self, link: &Link) -> io::Result<bool> {
        let Some(root) = self.qdisc_under(link, TC_H_ROOT)? else {
            return Ok(false);
        };
        let is_ours = root.kind == "tbf" && root.handle == TBF_HANDLE;
        Ok(!is_ours && root.handle != DEFAULT_HANDLE)
    }

    /// Like [`Rtnl::limit_rate`], but a link that has been given any root qdisc keeps that.
    pub fn add_backstop(&self, link: &Link, rate: u64, burst: u32) -> io::Result<()> {
        let options = tbf_options(rate, burst);
        let request = tbf_qdisc(link, BACKSTOP_HANDLE).nested(TCA_OPTIONS, &options);
        self.socket
            .change(RTM_NEWQDISC, CREATE_NEW, &request.0)
            .tolerate(&[Errno::EEXIST])
            .doing(format_args!("limit the rate of {}", link.name))?;
        Ok(())
    }

    pub fn remove_backstop(&self, link: &Link) -> io::Result<()> {
        self.delete_qdisc(link, &tbf_qdisc(link, BACKSTOP_HANDLE))
    }

    /// The index of the link and the kind, for every qdisc of the namespace.
    pub fn qdisc_kinds(&self) -> io::Result<Vec<(u32, String)>> {
        let parse = |payload: &[u8]| {
            let kind = Reader::after(HEADER_LENGTH, payload).get(TCA_KIND)?;
            Some((Reader::after(HEADER_INDEX, payload).u32()?, kind.text()))
        };
        self.socket
            .dump(RTM_GETQDISC, &encode(&TcMessage::default()), parse)
            .doing(format_args!("list the qdiscs"))
    }

    pub(super) fn qdisc_under(&self, link: &Link, parent: u32) -> io::Result<Option<Qdisc>> {
        let query = encode(&link_message(link));
        let mut qdiscs = self
            .socket
            .dump(RTM_GETQDISC, &query, |payload| {
                parse_qdisc(link, parent, payload)
            })
            .doing(format_args!("list the qdiscs of {}", link.name))?;
        Ok(qdiscs.pop())
    }

    /// Deletes a qdisc. It is no error if the qdisc or the link is gone, or another qdisc is in its place.
    pub(super) fn delete_qdisc(&self, link: &Link, qdisc: &Writer) -> io::Result<()> {
        self.socket
            .change(RTM_DELQDISC, 0, &qdisc.0)
            .tolerate(&[Errno::ENOENT, Errno::EINVAL, Errno::ENODEV])
            .doing(format_args!("remove a qdisc from {}", link.name))?;
        Ok(())
    }
}
