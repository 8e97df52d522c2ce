//! `dhcp`: an IPv4 address from the LAN's DHCP server.
//!
//! ADD does the exchange itself, and saves the lease. The [`keeper`] renews the saved leases.

mod acquire;
mod config;
mod exchange;
mod interface;
pub mod keeper;
mod lease;
mod question;
mod release;
mod reply;
mod store;
mod time;

use cleat_cni::{Attachment, Call, Error, Result, json};
use cleat_engine::Node;
use cleat_engine::node::Pod;
use cleat_engine::plugin::{Engine, Health, Plugin, Role, TimedLeases};
use cleat_engine::record::Tag;
use cleat_engine::teardown;
use cleat_ipam::Life;
use cleat_net::rtnl::Lifetime;

pub use config::Config;
use interface::{Interface, Whereabouts};
pub use lease::Lease;
pub use reply::Reply;
pub use store::Store;
pub use time::{Moment, Phase, Term};

pub static PLUGIN: Plugin = Plugin {
    name: "dhcp",
    role: Role::TimedLeases(&LEASES),
    restored: false,
    keys: json::keys_of::<config::Keys>,
    health: Health::Nothing,
    add: |engine, call| acquire::add(engine.node, call),
    del: |engine, call| release::on_request(engine.node, &call.attachment()?),
    check,
    gc,
    status: |_, call| Config::read(call).map(drop),
};

pub static LEASES: TimedLeases = TimedLeases {
    holders,
    limit_lifetime,
    release: release::on_request,
    release_if_unused: release::if_unused,
};

fn holders(node: &Node) -> Result<Vec<(Attachment, Life)>> {
    let mut holders = Vec::new();
    for lease in Store::of(node)?.all()? {
        let life = lease.life(node);
        holders.push((lease.owner, life));
    }
    Ok(holders)
}

fn limit_lifetime(node: &Node, owner: &Attachment) -> Result<()> {
    let store = Store::of(node)?;
    let tag = Tag::of(owner);
    let _lock = store.lock(&tag)?;
    if let Some(mut lease) = store.load(&tag)?
        && let Whereabouts::Found(interface) = Interface::find(node, &store, &lease)?
    {
        interface.follow(&mut lease)?;
        store.save(&lease)?;
    }
    Ok(())
}

fn check(engine: Engine, call: &Call) -> Result<()> {
    Config::read(call)?;
    let owner = call.attachment()?;
    let Some(lease) = Store::of(engine.node)?.load(&Tag::of(&owner))? else {
        return check_inherited(call);
    };
    let address = lease.address();
    if lease.term.is_none_or(|term| term.phase() == Phase::Ended) {
        let difference = format!("the DHCP lease on {address} has ended");
        return Err(Error::mismatch(difference));
    }
    if let Some(previous) = call.previous()?
        && !previous.ips.iter().any(|ip| ip.address == address)
    {
        let difference = format!("the pod's result lacks its leased address {address}");
        return Err(Error::mismatch(difference));
    }
    Ok(())
}

/// The reference's daemon keeps its leases to itself, and its pods' addresses have no lifetime.
fn check_inherited(call: &Call) -> Result<()> {
    let pod = Pod::open(call)?;
    let link = pod.interface()?;
    for address in pod.rtnl.addresses_of(link.index)? {
        let network = address.network;
        if network.is_ipv4() && pod.rtnl.lifetime_of(&link, network)? == Some(Lifetime::FOREVER) {
            return Ok(());
        }
    }
    let container = call.attachment()?.container;
    let difference = format!("container {container:.12} has no saved DHCP lease");
    Err(Error::mismatch(difference))
}

fn gc(engine: Engine, call: &Call) -> Result<()> {
    teardown::gc::remove_unlisted(engine, call, None, None)?;
    Ok(())
}
