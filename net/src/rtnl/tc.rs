//! Traffic control: token bucket filters, and redirecting a link's incoming traffic.

use std::io;

use netlink_packet_core::{NLM_F_CREATE, NLM_F_REPLACE};
use netlink_packet_route::tc::TcMessage;
use nix::errno::Errno;
use nix::libc::{
    ETH_P_ALL, RTM_DELQDISC, RTM_GETQDISC, RTM_GETTFILTER, RTM_NEWQDISC, RTM_NEWTFILTER, TCA_KIND,
    TCA_OPTIONS,
};

use super::{Link, NEW, Rtnl, encode};
use crate::attr::{Reader, Writer};
use crate::error::{Doing, Tolerate};

const ROOT: u32 = 0xffff_ffff;
const INGRESS: u32 = 0xffff_fff1;
const INGRESS_HANDLE: u32 = 0xffff_0000;
const TBF_HANDLE: u32 = 0x0001_0000;
const TCA_TBF_PARMS: u16 = 1;
const TCA_TBF_RATE64: u16 = 4;
const TCA_U32_SEL: u16 = 5;
const TCA_U32_ACT: u16 = 7;
const TCA_MIRRED_PARMS: u16 = 2;
/// The scheduler's clock ticks every 64 ns.
const TICKS_PER_SECOND: u64 = 15_625_000;
/// The queue holds the burst, and 25 ms of traffic.
const QUEUE_PARTS_OF_A_SECOND: u64 = 40;

fn header(link: &Link, handle: u32, parent: u32, info: u32) -> Writer {
    let mut message = TcMessage::with_index(link.index.cast_signed());
    (
        message.header.handle,
        message.header.parent,
        message.header.info,
    ) = (handle.into(), parent.into(), info);
    Writer(encode(&message))
}

fn words(values: &[u32]) -> Vec<u8> {
    values
        .iter()
        .flat_map(|value| value.to_ne_bytes())
        .collect()
}

fn options<'a>(link: &Link, kind: &str, payload: &'a [u8]) -> Option<Reader<'a>> {
    let attributes = Reader::after(20, payload);
    let wanted =
        Reader::after(4, payload).u32()? == link.index && attributes.get(TCA_KIND)?.text() == kind;
    attributes.get(TCA_OPTIONS).filter(|_| wanted)
}

impl Rtnl {
    /// Limits what a link sends to `rate` bytes a second, with bursts of `burst` bytes.
    pub fn limit_rate(&self, link: &Link, rate: u64, burst: u32) -> io::Result<()> {
        let capped = |value: u64| u32::try_from(value).unwrap_or(u32::MAX);
        let limit = capped(rate / QUEUE_PARTS_OF_A_SECOND + u64::from(burst));
        let ticks = capped(u64::from(burst) * TICKS_PER_SECOND / rate.max(1));
        // struct tc_tbf_qopt: the rate for an Ethernet link, no peak rate, limit, buffer, no MTU.
        let parameters = words(&[
            u32::from_ne_bytes([0, 1, 0, 0]),
            0,
            capped(rate),
            0,
            0,
            0,
            limit,
            ticks,
            0,
        ]);
        let request = header(link, TBF_HANDLE, ROOT, 0)
            .text(TCA_KIND, "tbf")
            .nest(TCA_OPTIONS, |options| {
                options
                    .bytes(TCA_TBF_PARMS, &parameters)
                    .bytes(TCA_TBF_RATE64, &rate.to_ne_bytes())
            });
        self.socket
            .change(RTM_NEWQDISC, NLM_F_CREATE | NLM_F_REPLACE, &request.0)
            .doing(format_args!("limit the rate of {}", link.name))
    }

    /// The rate that a link is limited to, in bytes a second.
    pub fn rate_limit(&self, link: &Link) -> io::Result<Option<u64>> {
        let rates = self
            .socket
            .dump(RTM_GETQDISC, &header(link, 0, 0, 0).0, |payload| {
                let options = options(link, "tbf", payload)?;
                let wide = options
                    .get(TCA_TBF_RATE64)
                    .and_then(Reader::array)
                    .map(u64::from_ne_bytes);
                wide.or(Reader::after(8, options.get(TCA_TBF_PARMS)?.0)
                    .u32()
                    .map(u64::from))
            });
        Ok(rates
            .doing(format_args!("list the qdiscs of {}", link.name))?
            .first()
            .copied())
    }

    /// Sends all that `link` receives through the qdisc of `ifb`.
    pub fn redirect_incoming(&self, link: &Link, ifb: &Link) -> io::Result<()> {
        let qdisc = header(link, INGRESS_HANDLE, INGRESS, 0).text(TCA_KIND, "ingress");
        // struct tc_u32_sel: terminal, with one key that matches everything.
        let selector = words(&[u32::from_ne_bytes([1, 0, 1, 0]), 0, 0, 0, 0, 0, 0, 0]);
        // struct tc_mirred: the packet is stolen, and redirected to the ifb's egress.
        let redirect = words(&[0, 0, 4, 0, 0, 1, ifb.index]);
        let action = |action: Writer| {
            action
                .text(TCA_KIND, "mirred")
                .nest(TCA_OPTIONS, |it| it.bytes(TCA_MIRRED_PARMS, &redirect))
        };
        let filter = header(
            link,
            0,
            INGRESS_HANDLE,
            1 << 16 | u32::from((ETH_P_ALL as u16).to_be()),
        )
        .text(TCA_KIND, "u32")
        .nest(TCA_OPTIONS, |options| {
            options
                .bytes(TCA_U32_SEL, &selector)
                .nest(TCA_U32_ACT, |list| list.nest(1, action))
        });
        let added = self.socket.change(RTM_NEWQDISC, NEW, &qdisc.0);
        added
            .and_then(|()| self.socket.change(RTM_NEWTFILTER, NEW, &filter.0))
            .doing(format_args!("redirect {} to {}", link.name, ifb.name))
    }

    /// The index of the link that `link`'s incoming traffic is redirected to.
    pub fn redirection(&self, link: &Link) -> io::Result<Option<u32>> {
        let targets = self.socket.dump(
            RTM_GETTFILTER,
            &header(link, 0, INGRESS_HANDLE, 0).0,
            |payload| {
                let action = options(link, "u32", payload)?.get(TCA_U32_ACT)?.get(1)?;
                Reader::after(24, action.get(TCA_OPTIONS)?.get(TCA_MIRRED_PARMS)?.0).u32()
            },
        );
        Ok(targets
            .doing(format_args!("list the filters of {}", link.name))?
            .first()
            .copied())
    }

    /// Undoes [`Rtnl::limit_rate`] and [`Rtnl::redirect_incoming`], and leaves other qdiscs alone.
    pub fn stop_shaping(&self, link: &Link) -> io::Result<()> {
        let ingress = self
            .redirection(link)?
            .map(|_| header(link, INGRESS_HANDLE, INGRESS, 0));
        for qdisc in ingress
            .into_iter()
            .chain([header(link, TBF_HANDLE, ROOT, 0).text(TCA_KIND, "tbf")])
        {
            let deleted = self.socket.change(RTM_DELQDISC, 0, &qdisc.0).tolerate(&[
                Errno::ENOENT,
                Errno::EINVAL,
                Errno::ENODEV,
            ]);
            deleted.doing(format_args!("remove a qdisc from {}", link.name))?;
        }
        Ok(())
    }
}
