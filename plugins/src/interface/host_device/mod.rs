//! `host-device`: moves one of the node's cards into the pod, and gives it back as it was.

mod address;
mod card;
mod choice;
mod config;
mod driver;
mod recorded;
mod restore;
mod sysfs;
mod unrecorded;

use cleat_cni::{Call, Code, Outcome, Result, json};
use cleat_engine::attach::{self, Ipam, Plan};
use cleat_engine::node::Node;
use cleat_engine::plugin::{self, Engine, Health, Plugin, Role};

use config::{Keys, Selector, Wanted};
use driver::{MovedCard, UserspaceDevice};

pub static PLUGIN: Plugin = Plugin {
    name: "host-device",
    role: Role::Interface(driver::driver_of),
    restored: false,
    // Multus gives a device plugin's choice as `deviceID` too.
    keys: || [json::keys_of::<Keys>(), vec!["deviceID"]].concat(),
    health: Health::Device(wanted),
    add,
    del: |engine, call| attach::del(engine, call, &card::unknown()),
    check,
    gc: |engine, call| attach::gc(engine, call, &card::unknown()),
    status,
};

fn add(engine: Engine, call: &Call) -> Result<Outcome> {
    let ipam = Ipam::read(engine, call)?;
    let dns = call.typed::<Keys>()?.dns;
    let plan = Plan {
        dns: dns.clone(),
        ..Plan::default()
    };
    match Wanted::read(call)? {
        Wanted::Link(selector) => {
            let selector = Some(selector);
            attach::add(engine, call, &MovedCard { selector, dns }, &ipam, &plan)
        }
        Wanted::UserspaceDevice => {
            attach::add(engine, call, &UserspaceDevice { dns }, &ipam, &plan)
        }
    }
}

fn check(engine: Engine, call: &Call) -> Result<()> {
    match Wanted::read(call)? {
        Wanted::Link(_) => attach::check(engine, call, &MovedCard::default(), &Plan::default()),
        Wanted::UserspaceDevice => {
            Ipam::check_type(engine, call)?;
            call.required_previous()?;
            attach::check_ipam(engine, call)
        }
    }
}

fn wanted(call: &Call) -> Result<Option<plugin::Wanted>> {
    Ok(match Wanted::read(call)? {
        Wanted::Link(_) => Some(plugin::Wanted::new(MovedCard::default(), Plan::default())),
        Wanted::UserspaceDevice => None,
    })
}

fn status(engine: Engine, call: &Call) -> Result<()> {
    // A runtime gives its `deviceID` only with a pod.
    if call.nested(&["capabilities", "deviceID"])? == Some(true) {
        call.typed::<Keys>()?;
    } else if let Wanted::Link(selector) = Wanted::read(call)? {
        require_card(engine.node, &selector)?;
    }
    attach::status(engine, call, None)
}

/// A card that a pod has is no reason to take the node out of service.
fn require_card(node: &Node, selector: &Selector) -> Result<()> {
    let links = node.rtnl()?.addressed_links(None)?;
    let is_known = selector.is_by_device()
        || selector.choose(&links).is_some()
        || unrecorded::left_by_dead_pod(&links, selector, "").is_some()
        || !recorded::holders(node, selector)?.is_empty()
        || choice::holder(node, selector)?.is_some();
    if is_known {
        return Ok(());
    }
    Err(choice::missing(selector).with_code(Code::NOT_READY))
}
