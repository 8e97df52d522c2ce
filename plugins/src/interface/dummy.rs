//! `dummy`: gives the pod addresses on a link that leads nowhere.

use cleat_cni::{Call, Dns, Outcome, Result};
use cleat_engine::attach::in_pod::{self, Carrier, Plain};
use cleat_engine::attach::{self, Ipam, Plan};
use cleat_engine::driver::Add;
use cleat_engine::plugin::{Engine, Health, Plugin, Role, Wanted};
use cleat_engine::record::Device;
use cleat_net::rtnl::{Kind, NewLink};

pub static PLUGIN: Plugin = Plugin {
    name: "dummy",
    role: Role::Interface(|device| in_pod::driver_of(device, KIND)),
    restored: false,
    keys: Vec::new,
    health: Health::Device(|_| Ok(Some(Wanted::new(Plain::existing(KIND), Plan::default())))),
    add,
    del: |engine, call| attach::del(engine, call, &Device::of_kind(KIND)),
    check: |engine, call| attach::check(engine, call, &Plain::existing(KIND), &Plan::default()),
    gc: |engine, call| attach::gc(engine, call, &Device::of_kind(KIND)),
    status: |engine, call| attach::status(engine, call, None),
};

/// The kernel's name for the link's kind.
const KIND: &str = "dummy";

fn add(engine: Engine, call: &Call) -> Result<Outcome> {
    let ipam = Ipam::read(engine, call)?;
    in_pod::require_ipam(&ipam)?;
    let driver = Plain {
        kind: KIND,
        create: &create,
        carrier: Carrier::Expected,
        dns: None,
    };
    let dns: Option<Dns> = call.nested(&["dns"])?;
    let plan = Plan::with_dns(&dns.unwrap_or_default());
    attach::add(engine, call, &driver, &ipam, &plan)
}

fn create(add: &Add) -> Result<()> {
    let request = NewLink {
        name: &add.pod.ifname,
        kind: Kind::Dummy,
        master: 0,
        mtu: None,
        mac: None,
        broadcast_queue: None,
        namespace: None,
    };
    let added = add.pod.rtnl.add_link(&request);
    added.map_err(|error| in_pod::failure_to_create(KIND, error))
}
