//! Redirecting a link's traffic through an ifb link, beside other programs' filters.
//!
//! No filter sees a packet after the ifb has it, so ours comes last. It hangs on a `clsact` qdisc,
//! since a link has only one such qdisc, and an `ingress` one has no room for filters of what it sends.

use std::io;

use nix::errno::Errno;
use nix::libc::{
    ETH_P_ALL, RTM_DELTFILTER, RTM_GETTFILTER, RTM_NEWQDISC, RTM_NEWTFILTER, TCA_KIND, TCA_OPTIONS,
};
use rtnetlink::packet_route::tc::TcMessage;

use super::connection::Rtnl;
use super::link::Link;
use super::request::{CREATE_NEW, encode};
use super::tc::{HEADER_HANDLE, HEADER_INFO, link_message, parse_options, set_field};
use crate::attr::{Reader, Writer};
use crate::error::{Doing, Tolerate};

/// The parent of a `clsact` or an `ingress` qdisc.
const TC_H_CLSACT: u32 = 0xffff_fff1;
/// The handle that `tc` shows as `ffff:`.
const CLSACT_HANDLE: u32 = 0xffff_0000;
/// The parents of the filters for what a link receives, and for what it sends.
const INCOMING: u32 = 0xffff_fff2;
const OUTGOING: u32 = 0xffff_fff3;

/// A stolen packet has no use for a class. So a filter's class shows that the filter is ours, and
/// whether its qdisc is too.
const ON_OUR_QDISC: u32 = 0xc1ea_0001;
const ON_ANOTHERS_QDISC: u32 = 0xc1ea_0002;
/// The reference's filter, and that of an earlier release, is known by its priority and its ifb's name.
const INHERITED_PRIORITY: u16 = 1;
const INHERITED_IFB_PREFIX: &str = "bwp";

const TCA_U32_CLASSID: u16 = 1;
const TCA_U32_SEL: u16 = 5;
const TCA_U32_ACT: u16 = 7;
const TC_U32_TERMINAL: u8 = 1;
// The layout of struct tc_u32_sel with one key.
const SELECTOR_FLAGS: usize = 0;
const SELECTOR_KEY_COUNT: usize = 2;
const SELECTOR_LENGTH: usize = 32;
/// In a request to delete, this handle stands for all the filters of a priority.
const WHOLE_PRIORITY: u32 = 0;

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

/// One entry in the list of a link's filters. The kernel also lists each priority and each of u32's
/// hash tables as an entry.
#[derive(Default)]
struct Filter {
    priority: u16,
    handle: u32,
    /// It is a u32 filter, and none of those other entries.
    has_selector: bool,
    class: Option<u32>,
    /// The index of the link that it redirects to, which is 0 once that link is gone.
    target: Option<u32>,
}

impl Filter {
    fn parse(link: &Link, payload: &[u8]) -> Option<Filter> {
        let info = Reader::after(HEADER_INFO, payload).u32()?;
        let mut filter = Filter {
            priority: (info >> u16::BITS) as u16,
            handle: Reader::after(HEADER_HANDLE, payload).u32()?,
            ..Filter::default()
        };
        if let Some(options) = parse_options(link, "u32", payload) {
            filter.has_selector = options.get(TCA_U32_SEL).is_some();
            filter.class = options.get(TCA_U32_CLASSID).and_then(Reader::u32);
            filter.target = parse_target(options);
        }
        Some(filter)
    }

    fn is_marked_as_ours(&self) -> bool {
        matches!(self.class, Some(ON_OUR_QDISC | ON_ANOTHERS_QDISC))
    }
}

fn parse_target(options: Reader) -> Option<u32> {
    let action = options.get(TCA_U32_ACT)?.get(FIRST_ACTION)?;
    if action.get(TCA_ACT_KIND)?.text() != "mirred" {
        return None;
    }
    let mirred = action.get(TCA_ACT_OPTIONS)?.get(TCA_MIRRED_PARMS)?;
    if Reader::after(MIRRED_ACTION, mirred.0).u32()? != TCA_EGRESS_REDIR {
        return None;
    }
    Reader::after(MIRRED_TARGET, mirred.0).u32()
}

/// Starts a request about the qdisc that holds a link's filters.
fn filter_qdisc(link: &Link) -> Writer {
    let mut message = link_message(link);
    message.header.handle = CLSACT_HANDLE.into();
    message.header.parent = TC_H_CLSACT.into();
    Writer(encode(&message))
}

fn filters_message(link: &Link, parent: u32) -> TcMessage {
    let mut message = link_message(link);
    message.header.parent = parent.into();
    message
}

/// A message about the filters of one priority.
fn priority_message(link: &Link, parent: u32, priority: u16) -> TcMessage {
    // A filter's `info` holds its priority in the high half, and its protocol in the low half.
    let all_protocols = (ETH_P_ALL as u16).to_be();
    let mut message = filters_message(link, parent);
    message.header.info = u32::from(priority) << u16::BITS | u32::from(all_protocols);
    message
}

/// The options of a u32 filter that takes every packet, and sends it out of `ifb`.
fn redirect_options(ifb: &Link, class: u32) -> Writer {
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
    Writer::default()
        .bytes(TCA_U32_CLASSID, &class.to_ne_bytes())
        .bytes(TCA_U32_SEL, &selector)
        .nest(TCA_U32_ACT, |actions| actions.nested(FIRST_ACTION, &action))
}

impl Rtnl {
    /// Sends what `link` receives through the qdisc of `ifb`.
    pub fn redirect_incoming(&self, link: &Link, ifb: &Link) -> io::Result<()> {
        self.redirect(link, INCOMING, ifb)
    }

    /// Sends what `link` sends through the qdisc of `ifb`, ahead of its own. Returns false if an
    /// `ingress` qdisc is in the way.
    pub fn redirect_outgoing(&self, link: &Link, ifb: &Link) -> io::Result<bool> {
        if self.filter_parents(link)? == [INCOMING] {
            return Ok(false);
        }
        self.redirect(link, OUTGOING, ifb)?;
        Ok(true)
    }

    fn redirect(&self, link: &Link, parent: u32, ifb: &Link) -> io::Result<()> {
        let action = format_args!("redirect {} to {}", link.name, ifb.name);
        let qdisc = filter_qdisc(link).text(TCA_KIND, "clsact");
        let created = self
            .socket
            .change(RTM_NEWQDISC, CREATE_NEW, &qdisc.0)
            .tolerate(&[Errno::EEXIST])
            .doing(action)?;
        let class = match created {
            Some(()) => ON_OUR_QDISC,
            None => ON_ANOTHERS_QDISC,
        };
        // The kernel lists the u32 filters of one priority under both parents, so ours shares its
        // priority with none of either.
        let mut others = self.filters(link, INCOMING)?;
        others.extend(self.filters(link, OUTGOING)?);
        let is_free = |priority: &u16| others.iter().all(|other| other.priority != *priority);
        let last_free = (1..=u16::MAX).rfind(is_free).unwrap_or(u16::MAX);
        let filter = Writer(encode(&priority_message(link, parent, last_free)))
            .text(TCA_KIND, "u32")
            .nested(TCA_OPTIONS, &redirect_options(ifb, class));
        self.socket
            .change(RTM_NEWTFILTER, CREATE_NEW, &filter.0)
            .doing(action)
    }

    /// The index of the link that `link`'s incoming traffic is redirected to.
    pub fn redirection(&self, link: &Link) -> io::Result<Option<u32>> {
        let filters = self.filters(link, INCOMING)?;
        if let Some(ours) = filters.iter().find(|filter| filter.is_marked_as_ours()) {
            return Ok(ours.target);
        }
        Ok(filters.iter().find_map(|filter| filter.target))
    }

    /// The index of the link that [`Rtnl::redirect_outgoing`] was given.
    pub fn outgoing_redirection(&self, link: &Link) -> io::Result<Option<u32>> {
        if !self.filter_parents(link)?.contains(&OUTGOING) {
            return Ok(None);
        }
        let mut filters = self.filters(link, OUTGOING)?.into_iter();
        let ours = filters.find(Filter::is_marked_as_ours);
        Ok(ours.and_then(|filter| filter.target))
    }

    /// Undoes [`Rtnl::limit_rate`] and the redirections. Other programs' qdiscs and filters stay, and
    /// so does a qdisc of ours that they have filters on.
    pub fn stop_shaping(&self, link: &Link) -> io::Result<()> {
        let mut made_qdisc = false;
        let mut has_others = false;
        for &parent in self.filter_parents(link)? {
            let filters = self.filters(link, parent)?;
            let mut emptied = Vec::new();
            for filter in &filters {
                if !filter.is_marked_as_ours() && !self.is_inherited(filter)? {
                    continue;
                }
                made_qdisc |= filter.class != Some(ON_ANOTHERS_QDISC);
                let mut peers = filters
                    .iter()
                    .filter(|peer| peer.priority == filter.priority);
                if peers.any(|peer| peer.has_selector && peer.handle != filter.handle) {
                    self.delete_filter(link, parent, filter.priority, filter.handle)?;
                } else {
                    self.delete_filter(link, parent, filter.priority, WHOLE_PRIORITY)?;
                    emptied.push(filter.priority);
                }
            }
            has_others |= filters
                .iter()
                .any(|filter| !emptied.contains(&filter.priority));
        }
        if made_qdisc && !has_others {
            self.delete_qdisc(link, &filter_qdisc(link))?;
        }
        self.lift_rate_limit(link)
    }

    fn is_inherited(&self, filter: &Filter) -> io::Result<bool> {
        let Some(target) = filter.target else {
            return Ok(false);
        };
        if filter.priority != INHERITED_PRIORITY {
            return Ok(false);
        }
        let ifb = self.link_at(target)?;
        Ok(ifb.is_none_or(|ifb| ifb.name.starts_with(INHERITED_IFB_PREFIX)))
    }

    /// Where the link's qdisc takes filters. An `ingress` qdisc would take any parent for [`INCOMING`].
    fn filter_parents(&self, link: &Link) -> io::Result<&'static [u32]> {
        Ok(match self.qdisc_under(link, TC_H_CLSACT)? {
            None => &[],
            Some(qdisc) if qdisc.kind == "clsact" => &[INCOMING, OUTGOING],
            Some(_) => &[INCOMING],
        })
    }

    fn filters(&self, link: &Link, parent: u32) -> io::Result<Vec<Filter>> {
        let query = encode(&filters_message(link, parent));
        self.socket
            .dump(RTM_GETTFILTER, &query, |payload| {
                Filter::parse(link, payload)
            })
            .doing(format_args!("list the filters of {}", link.name))
    }

    /// It is no error if the filter, its qdisc or the link is gone.
    fn delete_filter(
        &self,
        link: &Link,
        parent: u32,
        priority: u16,
        handle: u32,
    ) -> io::Result<()> {
        let mut message = priority_message(link, parent, priority);
        message.header.handle = handle.into();
        self.socket
            .change(RTM_DELTFILTER, 0, &encode(&message))
            .tolerate(&[Errno::ENOENT, Errno::EINVAL, Errno::ENODEV])
            .doing(format_args!("remove a filter from {}", link.name))?;
        Ok(())
    }
}
