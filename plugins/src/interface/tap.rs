//! `tap`: gives the pod a link whose other side a program of the pod's opens.

use cleat_cni::{Call, Dns, Error, Mac, Outcome, Result, json, text};
use cleat_engine::attach::in_pod::{self, Carrier, Plain};
use cleat_engine::attach::mac::{self, Source};
use cleat_engine::attach::{self, Ipam, Plan};
use cleat_engine::driver::Add;
use cleat_engine::node::Pod;
use cleat_engine::plugin::{Engine, Health, Plugin, Role, Wanted};
use cleat_engine::record::Device;
use cleat_net::rtnl::{Link, LinkChange};
use cleat_net::tap::{self, Tap};
use serde::Deserialize;

pub static PLUGIN: Plugin = Plugin {
    name: "tap",
    role: Role::Interface(|device| in_pod::driver_of(device, KIND)),
    restored: false,
    keys: json::keys_of::<Keys>,
    health: Health::Device(|_| Ok(Some(Wanted::new(Plain::existing(KIND), Plan::default())))),
    add,
    del: |engine, call| attach::del(engine, call, &Device::of_kind(KIND)),
    check: |engine, call| attach::check(engine, call, &Plain::existing(KIND), &Plan::default()),
    gc: |engine, call| attach::gc(engine, call, &Device::of_kind(KIND)),
    status,
};

/// The kernel's name for the link's kind.
const KIND: &str = "tun";
/// The largest packet, less an Ethernet header.
const LARGEST_MTU: u32 = 65521;
/// The kernel takes this number for no user or group at all.
const NOBODY: u32 = u32::MAX;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Keys {
    multi_queue: bool,
    mtu: u32,
    mac: Option<Mac>,
    owner: Option<u32>,
    group: Option<u32>,
    selinux_context: Option<String>,
    bridge: Option<String>,
    dns: Dns,
}

impl Keys {
    fn read(call: &Call) -> Result<Keys> {
        let mut keys: Keys = call.typed()?;
        let requested = mac::requested(call, &[Source::RuntimeConfig, Source::Environment])?;
        keys.mac = requested.or(keys.mac);
        in_pod::checked_mtu(keys.mtu, LARGEST_MTU)?;
        for (key, id) in [("owner", keys.owner), ("group", keys.group)] {
            if id == Some(NOBODY) {
                let problem = format!("{NOBODY} is no ID; give another, or leave the key out");
                return Err(Error::config(key, problem));
            }
        }
        Ok(keys)
    }
}

fn add(engine: Engine, call: &Call) -> Result<Outcome> {
    let keys = Keys::read(call)?;
    let ipam = Ipam::read(engine, call)?;
    let driver = Plain {
        kind: KIND,
        create: &|add| create(add, &keys),
        carrier: Carrier::Absent,
        dns: Some(keys.dns.clone()),
    };
    attach::add(engine, call, &driver, &ipam, &Plan::with_dns(&keys.dns))
}

fn status(engine: Engine, call: &Call) -> Result<()> {
    Keys::read(call)?;
    attach::status(engine, call, None)
}

fn create(add: &Add, keys: &Keys) -> Result<()> {
    let pod = add.pod;
    let bridge = keys.bridge.as_deref().map(|name| find_bridge(pod, name));
    let bridge = bridge.transpose()?;
    create_tap(pod, keys)?;

    let link = pod.interface()?;
    let settings = LinkChange {
        mac: keys.mac.map(|mac| mac.0),
        mtu: in_pod::checked_mtu(keys.mtu, LARGEST_MTU)?,
        ..LinkChange::default()
    };
    pod.rtnl.change_link(&link, &settings)?;
    if let Some(bridge) = &bridge {
        let joined = pod.rtnl.set_master(&link, bridge);
        joined.map_err(|error| Error::config("bridge", format!("{error}; name a bridge")))?;
    }
    Ok(())
}

fn create_tap(pod: &Pod, keys: &Keys) -> Result<()> {
    let tap = Tap {
        name: &pod.ifname,
        multi_queue: keys.multi_queue,
        owner: keys.owner,
        group: keys.group,
    };
    match &keys.selinux_context {
        Some(label) if tap::has_selinux()? => {
            let made = pod.namespace.enter(|| tap.create_under(label))?;
            made.map_err(|error| {
                let problem =
                    format!("{error}; give a label that may make taps, or remove the key");
                Error::config("selinuxContext", problem)
            })
        }
        _ => {
            let made = pod.namespace.enter(|| tap.create())?;
            made.map_err(|error| in_pod::failure_to_create(KIND, error))
        }
    }
}

fn find_bridge(pod: &Pod, name: &str) -> Result<Link> {
    let found = pod.rtnl.link(name).ok().flatten();
    found.ok_or_else(|| {
        let name = text::quoted(name);
        let problem =
            format!("the pod has no link {name}; make the bridge first, or remove the key");
        Error::config("bridge", problem)
    })
}
