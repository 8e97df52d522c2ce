//! Old public names, kept for outside users. Nothing in Cleat uses them.
//!
//! A type whose shape is unchanged is re-exported, and its old methods are in the engine's own
//! `compat`. Any other type is defined here, and converts with `to_engine` and `From`.
#![allow(deprecated)]

use std::cell::Cell;

use cleat_cni::{Call, Code, Error, Outcome, Result};
use cleat_engine::plugin::{self as row, Role};

pub use cleat_engine::Node;

#[deprecated(note = "use cleat_engine::plugin::Plugin")]
#[derive(Clone, Copy)]
pub struct Plugin {
    pub name: &'static str,
    pub restored: bool,
    pub keys: fn() -> Vec<&'static str>,
    pub add: fn(&Node, &Call) -> Result<Outcome>,
    pub del: fn(&Node, &Call) -> Result<()>,
    pub check: fn(&Node, &Call) -> Result<()>,
    pub gc: fn(&Node, &Call) -> Result<()>,
    pub status: fn(&Node, &Call) -> Result<()>,
}

/// Defines `PLUGIN` as the old form of a row of the table.
macro_rules! plugin_of_row {
    ($row:path) => {
        pub static PLUGIN: super::Plugin = super::Plugin {
            name: $row.name,
            restored: $row.restored,
            keys: $row.keys,
            add: |node, call| ($row.add)(crate::engine(node), call),
            del: |node, call| ($row.del)(crate::engine(node), call),
            check: |node, call| ($row.check)(crate::engine(node), call),
            gc: |node, call| ($row.gc)(crate::engine(node), call),
            status: |node, call| ($row.status)(crate::engine(node), call),
        };
    };
}

#[deprecated(note = "use TABLE")]
pub static PLUGINS: [&Plugin; 10] = [
    &bandwidth::PLUGIN,
    &bridge::PLUGIN,
    &firewall::PLUGIN,
    &flannel::PLUGIN,
    &host_local::PLUGIN,
    &loopback::PLUGIN,
    &portmap::PLUGIN,
    &ptp::PLUGIN,
    &static_ipam::PLUGIN,
    &tuning::PLUGIN,
];

#[deprecated(note = "use find")]
pub fn plugin(name: &str) -> Option<&'static Plugin> {
    PLUGINS.into_iter().find(|plugin| plugin.name == name)
}

thread_local! {
    /// The plugin that `STAND_IN` stands for.
    static CURRENT: Cell<Option<Plugin>> = const { Cell::new(None) };
}

/// The row by which the engine calls a `Plugin`, which may be an outside user's own. A row's verbs
/// are plain functions and cannot capture the plugin, so they find it in `CURRENT`.
static STAND_IN: row::Plugin = row::Plugin {
    name: "",
    role: Role::Other,
    restored: false,
    keys: Vec::new,
    health: row::Health::Nothing,
    add: |engine, call| (current()?.add)(engine.node, call),
    del: |engine, call| (current()?.del)(engine.node, call),
    check: |engine, call| (current()?.check)(engine.node, call),
    gc: |engine, call| (current()?.gc)(engine.node, call),
    status: |engine, call| (current()?.status)(engine.node, call),
};

fn current() -> Result<Plugin> {
    let problem = "no plugin was chosen for this call; report this as a bug in Cleat";
    CURRENT.get().ok_or_else(|| Error::new(Code::IO, problem))
}

impl Plugin {
    /// Runs `work` with a row that calls this plugin. A plugin may call another, so uses nest.
    fn with_row<T>(&self, work: impl FnOnce(&'static row::Plugin) -> T) -> T {
        let outer = CURRENT.replace(Some(*self));
        let result = work(&STAND_IN);
        CURRENT.set(outer);
        result
    }
}

#[deprecated(note = "use serve_call")]
pub fn serve(
    plugin: &Plugin,
    variable: impl Fn(&str) -> Option<std::ffi::OsString>,
    input: impl std::io::Read,
    output: impl std::io::Write,
) -> bool {
    plugin.with_row(|stand_in| {
        let named = row::Plugin {
            name: plugin.name,
            ..*stand_in
        };
        crate::dispatch::serve_call(&named, variable, input, output)
    })
}

#[deprecated(note = "use chained::bandwidth")]
pub mod bandwidth {
    pub use crate::chained::bandwidth::Keys;

    plugin_of_row!(crate::chained::bandwidth::PLUGIN);
}

#[deprecated(note = "use interface::bridge")]
pub mod bridge {
    pub use crate::interface::bridge::{after_departure, config, upkeep};

    plugin_of_row!(crate::interface::bridge::PLUGIN);
}

#[deprecated(note = "use chained::firewall")]
pub mod firewall {
    pub use crate::chained::firewall::Keys;

    plugin_of_row!(crate::chained::firewall::PLUGIN);
}

#[deprecated(note = "use interface::flannel")]
pub mod flannel {
    pub use crate::interface::flannel::{
        Keys, best_known_config, delegated_config, saved_configs, subnet_env,
    };

    plugin_of_row!(crate::interface::flannel::PLUGIN);
}

#[deprecated(note = "use interface::loopback")]
pub mod loopback {
    plugin_of_row!(crate::interface::loopback::PLUGIN);
}

#[deprecated(note = "use interface::ptp")]
pub mod ptp {
    plugin_of_row!(crate::interface::ptp::PLUGIN);
}

#[deprecated(note = "use ipam::static_addresses")]
pub mod static_ipam {
    plugin_of_row!(crate::ipam::static_addresses::PLUGIN);
}

#[deprecated(note = "use chained::tuning")]
pub mod tuning {
    pub use crate::chained::tuning::Keys;

    plugin_of_row!(crate::chained::tuning::PLUGIN);

    pub fn has_tuned(record: &super::attachment::Record) -> bool {
        record.to_engine().has_settings_backup()
    }
}

#[deprecated(note = "use chained::portmap")]
pub mod portmap {
    pub use crate::chained::portmap::inherited;

    plugin_of_row!(crate::chained::portmap::PLUGIN);

    pub mod config {
        use cleat_cni::{Call, Cidr, Result};

        use crate::chained::portmap::config;
        use crate::compat::rules::{Backend, Ports};

        pub use config::Keys;

        /// The ports, and whether their backend is only the default.
        pub fn read(
            call: &Call,
            addresses: &[Cidr],
            preferred: Option<Backend>,
        ) -> Result<(Ports, bool)> {
            let ports = config::ports(call, addresses, preferred)?;
            Ok((Ports::from(&ports), ports.asked.is_none()))
        }
    }
}

#[deprecated(note = "use ipam::host_local and cleat_engine::attach::allocation")]
pub mod host_local {
    use std::net::IpAddr;
    use std::path::PathBuf;

    use cleat_cni::{Attachment, Outcome, Result};
    use cleat_engine::attach::allocation;
    use cleat_engine::driver::HostEnd;
    use cleat_ipam::{HostLocal, Origin};
    use cleat_net::rtnl::Link;

    use super::Node;
    use super::attachment::{Record, Tag, claim::Segment};

    pub use cleat_engine::attach::readiness::check_writable;
    pub use cleat_engine::health::lost_leases::restore as restore_leases;

    plugin_of_row!(crate::ipam::host_local::PLUGIN);

    #[derive(Clone, Copy)]
    pub struct Wired<'a> {
        pub link: &'a Link,
        pub segment: Segment,
    }

    impl Wired<'_> {
        pub(super) fn to_engine(self) -> HostEnd {
            HostEnd {
                link: self.link.clone(),
                segment: self.segment,
            }
        }
    }

    pub struct Allocation<'a> {
        pub node: &'a Node,
        pub config: &'a HostLocal,
        pub owner: &'a Attachment,
        pub origin: Origin,
        pub wired: Option<Wired<'a>>,
    }

    impl Allocation<'_> {
        pub fn run(&self) -> Result<Outcome> {
            let host_end = self.wired.map(Wired::to_engine);
            let allocation = allocation::Allocation {
                engine: crate::engine(self.node),
                config: self.config,
                owner: self.owner,
                witness: self.origin.clone().into(),
                interface: match &host_end {
                    Some(host_end) => allocation::PodLink::Veth(host_end),
                    None => allocation::PodLink::Foreign,
                },
            };
            allocation.run()
        }
    }

    pub fn lost_leases(node: &Node, tag: &Tag) -> Result<Option<(Record, PathBuf, Vec<IpAddr>)>> {
        let lost = cleat_engine::health::lost_leases::find(node, tag)?;
        Ok(lost.map(|lost| (lost.record.into(), lost.store, lost.addresses)))
    }
}

#[deprecated(note = "use cleat_engine::node::journal")]
pub mod journal {
    pub use cleat_engine::node::journal::{Entry, FILE, OLDER_FILE, read, record, record_command};
}

#[deprecated(note = "use cleat_engine::node")]
pub mod node {
    use cleat_engine::node::Hint;

    pub use cleat_engine::node::{Hints, Lock, Node, STATE};

    #[derive(Clone, Copy)]
    pub enum Mark {
        RulesUsed,
        Swept,
        BridgePortsSeen,
        RoutedLinksSeen,
        IptablesPortsUsed,
        LastNsid,
    }

    impl From<Mark> for Hint {
        fn from(mark: Mark) -> Hint {
            match mark {
                Mark::RulesUsed => Hint::RulesUsed,
                Mark::Swept => Hint::Swept,
                Mark::BridgePortsSeen => Hint::BridgePortsSeen,
                Mark::RoutedLinksSeen => Hint::RoutedLinksSeen,
                Mark::IptablesPortsUsed => Hint::IptablesPortsUsed,
                Mark::LastNsid => Hint::LastNsid,
            }
        }
    }

    pub mod census {
        pub use cleat_engine::liveness::{Census, FarEnd};
    }
}

#[deprecated(note = "use cleat_engine::node::Pod")]
pub mod pod {
    pub use cleat_engine::node::Pod;
}

#[deprecated(note = "use cleat_engine::node::settings")]
pub mod settings {
    pub use cleat_engine::node::settings::{CONFIG_KEY, FILE, Keys, Settings};
}

#[deprecated(note = "use files")]
pub mod suite {
    pub use crate::files::{install, restore, restore_missing};
    pub use cleat_engine::node::this_build::is_copy as is_this_build;
}

#[deprecated(note = "use cleat_engine::teardown::rollback")]
pub mod rollback {
    use cleat_cni::Result;

    use super::Node;
    use super::attachment::Record;

    pub fn prepare(node: &Node) -> Result<Vec<Record>> {
        let records = cleat_engine::teardown::rollback::prepare(crate::engine(node))?;
        Ok(records.into_iter().map(Record::from).collect())
    }
}

#[deprecated(note = "use cleat_engine::plugin::Delegate")]
pub mod delegate {
    use std::path::PathBuf;

    use cleat_cni::{Call, Outcome, Result, Verb, exec};
    use cleat_engine::plugin as new;

    use super::{Node, Plugin, suite};

    pub enum Delegate {
        BuiltIn(&'static Plugin),
        Program(PathBuf),
    }

    impl Delegate {
        /// Only a plugin of `PLUGINS` can be built in.
        pub fn find(key: &str, name: &str, path: &[PathBuf]) -> Result<Delegate> {
            match (super::plugin(name), exec::find(name, path)) {
                (Some(plugin), None) => Ok(Delegate::BuiltIn(plugin)),
                (Some(plugin), Some(file)) if suite::is_this_build(&file) => {
                    Ok(Delegate::BuiltIn(plugin))
                }
                (_, Some(file)) => Ok(Delegate::Program(file)),
                (None, None) => Err(exec::missing(key, name, path)),
            }
        }

        pub fn run(&self, node: &Node, call: &Call, verb: Verb) -> Result<Outcome> {
            self.with_engine_form(|delegate| delegate.run(crate::engine(node), call, verb))
        }

        /// The engine's form is valid only while `work` runs.
        pub(super) fn with_engine_form<T>(&self, work: impl FnOnce(new::Delegate) -> T) -> T {
            match self {
                Delegate::BuiltIn(plugin) => {
                    plugin.with_row(|row| work(new::Delegate::BuiltIn(row)))
                }
                Delegate::Program(file) => work(new::Delegate::Program(file.clone())),
            }
        }
    }
}

#[deprecated(note = "use cleat_engine's record, liveness, claims and teardown")]
pub mod attachment {
    use std::net::IpAddr;
    use std::path::PathBuf;

    use cleat_cni::{Attachment, Call, Cidr, Mac, Result};
    use cleat_engine::record::{self as new, Device};
    use serde::{Deserialize, Deserializer, Serialize};
    use serde_json::Value;

    use super::Node;
    use super::rules::{Backend, Firewall, Parts, Ports};

    pub use cleat_engine::record::{Tag, names::ifb as ifb_name};

    #[derive(Clone, Debug, Serialize)]
    #[serde(rename_all = "camelCase")]
    pub struct Record {
        format: u32,
        pub owner: Attachment,
        pub pod: Option<String>,
        pub netns: String,
        pub nsid: Option<i32>,
        pub foreign_link: Option<u32>,
        pub created: u64,
        pub addresses: Vec<Cidr>,
        pub wire: Option<Wire>,
        pub masquerade: Option<Backend>,
        pub spoof_guard: Option<Mac>,
        pub ports: Option<Ports>,
        pub firewall: Option<Firewall>,
        pub shaped: bool,
        pub stale_flows: bool,
        pub files: Vec<PathBuf>,
        /// What this was made from. It keeps what the fields above cannot say, so that loading and
        /// saving a record loses nothing.
        #[serde(skip)]
        source: new::Record,
    }

    #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
    #[serde(rename_all = "camelCase")]
    pub struct Wire {
        pub bridge: Option<String>,
        pub gateway_link: Option<String>,
        pub gateways: Vec<IpAddr>,
        pub store: Option<PathBuf>,
    }

    impl Wire {
        fn of(record: &new::Record) -> Option<Wire> {
            let mut wire = Wire {
                gateways: record.gateways.clone(),
                store: record.store.clone(),
                ..Wire::default()
            };
            match record.device.as_ref()? {
                Device::BridgedVeth {
                    bridge,
                    gateway_link,
                } => {
                    wire.bridge = Some(bridge.clone());
                    wire.gateway_link = Some(gateway_link.clone());
                    Some(wire)
                }
                Device::RoutedVeth => Some(wire),
                _ => None,
            }
        }

        pub(super) fn device(&self) -> Device {
            match &self.bridge {
                Some(bridge) => Device::BridgedVeth {
                    bridge: bridge.clone(),
                    gateway_link: self.gateway_link.as_ref().unwrap_or(bridge).clone(),
                },
                None => Device::RoutedVeth,
            }
        }
    }

    impl From<new::Record> for Record {
        fn from(source: new::Record) -> Record {
            Record {
                format: 1,
                owner: source.owner.clone(),
                pod: source.pod.clone(),
                netns: source.netns.clone(),
                nsid: source.nsid,
                foreign_link: source.foreign_link,
                created: source.created,
                addresses: source.addresses.clone(),
                wire: Wire::of(&source),
                masquerade: source.masquerade,
                spoof_guard: source.spoof_guard,
                ports: source.ports.as_ref().map(Ports::from),
                firewall: source.firewall.as_ref().map(Firewall::from),
                shaped: source.shaped,
                stale_flows: source.stale_flows,
                files: source.files.clone(),
                source,
            }
        }
    }

    impl PartialEq for Record {
        fn eq(&self, other: &Record) -> bool {
            self.to_engine() == other.to_engine()
        }
    }

    impl<'de> Deserialize<'de> for Record {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Record, D::Error> {
            let line = Value::deserialize(deserializer)?.to_string();
            let record = Record::parse(line.as_bytes());
            record.ok_or_else(|| serde::de::Error::custom("expected a record of format 1"))
        }
    }

    impl Record {
        pub(super) fn to_engine(&self) -> new::Record {
            let mut record = self.source.clone();
            record.owner = self.owner.clone();
            record.pod = self.pod.clone();
            record.netns = self.netns.clone();
            if record.nsid != self.nsid {
                record.nsid = self.nsid;
                record.stamp = None;
            }
            record.foreign_link = self.foreign_link;
            record.created = self.created;
            record.addresses = self.addresses.clone();
            record.masquerade = self.masquerade;
            record.spoof_guard = self.spoof_guard;
            record.shaped = self.shaped;
            record.stale_flows = self.stale_flows;
            record.files = self.files.clone();
            // The engine may know more about these three, so they stay unless the user changed them.
            if self.firewall != record.firewall.as_ref().map(Firewall::from) {
                record.firewall = self.firewall.as_ref().map(Firewall::to_engine);
            }
            if self.wire != Wire::of(&record) {
                record.device = self.wire.as_ref().map(Wire::device);
                let wire = self.wire.clone().unwrap_or_default();
                record.gateways = wire.gateways;
                record.store = wire.store;
            }
            if self.ports != record.ports.as_ref().map(Ports::from) {
                record.ports = self.ports.as_ref().map(Ports::to_engine);
            }
            record
        }

        /// Runs `change` on the engine's form, and takes its changes over even if it fails.
        pub(super) fn change<T>(&mut self, change: impl FnOnce(&mut new::Record) -> T) -> T {
            let mut record = self.to_engine();
            let result = change(&mut record);
            *self = record.into();
            result
        }

        pub fn new(call: &Call, nsid: Option<i32>) -> Result<Record> {
            let mut record = Record::from(new::Record::new(call)?);
            record.nsid = nsid;
            Ok(record)
        }

        pub fn tag(&self) -> Tag {
            Tag::of(&self.owner)
        }

        pub fn describe(&self) -> String {
            self.to_engine().describe()
        }

        pub fn has_rules(&self) -> bool {
            self.to_engine().has_rules()
        }

        pub fn is_spent(&self) -> bool {
            self.to_engine().is_empty()
        }

        pub fn ips(&self) -> Vec<IpAddr> {
            self.to_engine().ips()
        }

        #[must_use]
        pub fn with_only(&self, parts: Parts) -> Record {
            self.to_engine().with_only(parts.to_engine()).into()
        }

        pub fn parse(contents: &[u8]) -> Option<Record> {
            new::Record::parse(contents).map(Record::from)
        }

        pub fn load(node: &Node, tag: &Tag) -> Result<Option<Record>> {
            Ok(new::Record::load(node, tag)?.map(Record::from))
        }

        pub fn tags(node: &Node) -> Result<Vec<Tag>> {
            new::Record::tags(node)
        }

        pub fn all(node: &Node) -> Result<Vec<Record>> {
            let records = new::Record::all(node)?;
            Ok(records.into_iter().map(Record::from).collect())
        }

        pub fn siblings(node: &Node, owner: &Attachment) -> Result<Vec<Record>> {
            let records = new::Record::siblings(node, owner)?;
            Ok(records.into_iter().map(Record::from).collect())
        }

        pub fn save(&self, node: &Node) -> Result<()> {
            self.to_engine().save(node)
        }

        pub fn settle(&self, node: &Node) -> Result<()> {
            self.to_engine().save_or_remove(node)
        }

        pub fn remove(node: &Node, tag: &Tag, addresses: &[Cidr]) -> Result<()> {
            new::Record::remove(node, tag, addresses)
        }

        pub fn still_with(
            node: &Node,
            tag: Option<&Tag>,
            addresses: impl IntoIterator<Item = IpAddr>,
        ) -> Vec<IpAddr> {
            new::not_taken_over(node, tag, &Vec::from_iter(addresses))
        }

        pub fn point_addresses_here(&self, node: &Node) -> Result<()> {
            self.to_engine().become_last_owner(node)
        }
    }

    pub mod chained {
        use cleat_cni::{Attachment, Call, Cidr, Result};
        use cleat_engine::attach::chained as new;
        use cleat_engine::node::{Lock, Node};

        use super::{Parts, Record};

        pub fn begin(node: &Node, call: &Call, addresses: &[Cidr]) -> Result<(Lock, Record)> {
            let (lock, record) = new::begin(crate::engine(node), call, addresses)?;
            Ok((lock, record.into()))
        }

        pub fn del(node: &Node, call: &Call, parts: Parts) -> Result<()> {
            new::del(crate::engine(node), call, parts.to_engine())
        }

        pub fn gc(node: &Node, call: &Call) -> Result<()> {
            new::gc(crate::engine(node), call)
        }

        pub fn undo_on_error<T>(
            node: &Node,
            owner: &Attachment,
            parts: Parts,
            result: Result<T>,
        ) -> Result<T> {
            if result.is_err() {
                new::undo(crate::engine(node), owner, parts.to_engine());
            }
            result
        }
    }

    pub mod claim {
        use cleat_cni::Result;
        use cleat_engine::Node;
        use cleat_engine::claims::{Examine, claim_for_foreign_pods};
        use cleat_net::rtnl::Link;

        pub use cleat_engine::claims::Segment;
        pub use cleat_engine::record::names::claimed_by as held_by;

        pub fn adopt_foreign_pods(node: &Node, newest: &Link, all: bool) -> Result<()> {
            if all {
                claim_for_foreign_pods(node, newest, Examine::AllLinks)
            } else {
                claim_for_foreign_pods(node, newest, Examine::NewLinks)
            }
        }
    }

    pub mod life {
        use cleat_cni::{NetworkName, Result};
        use cleat_engine::liveness::{self, Census, HostLink, LeaseJudge, Suspect, Unwitnessed};
        use cleat_ipam::store::Lease;
        use cleat_ipam::{Life, Trace, Witness};
        use cleat_net::rtnl::Link;

        use super::{Node, Record, Tag};

        pub use cleat_engine::liveness::nsid::assign as witness;

        pub fn trace(node: &Node, nsid: i32) -> Result<Witness> {
            Ok(Witness {
                boot: node.boot()?.clone(),
                trace: Some(Trace {
                    node: node.identity()?.into(),
                    nsid,
                }),
            })
        }

        pub fn is_from_here(node: &Node, lease: &Lease) -> Result<bool> {
            liveness::is_for_our_host_link(node, &lease.clone().into())
        }

        pub fn of_tag(node: &Node, tag: &Tag, nsid: Option<i32>, wired: bool) -> Life {
            if wired {
                liveness::of_tag(node, tag, nsid, HostLink::Ours)
            } else {
                liveness::of_tag(node, tag, nsid, HostLink::NotKnown)
            }
        }

        pub fn of_record(node: &Node, record: &Record) -> Life {
            liveness::of_record(node, &record.to_engine())
        }

        pub struct Judge<'a>(pub(super) LeaseJudge<'a>);

        impl<'a> Judge<'a> {
            pub fn new(node: &'a Node, network: &'a NetworkName, wired: bool) -> Judge<'a> {
                if wired {
                    Judge(LeaseJudge::new(node, network, Unwitnessed::JudgeByCensus))
                } else {
                    Judge(LeaseJudge::new(node, network, Unwitnessed::Keep))
                }
            }

            pub fn census(&self) -> Result<&Census> {
                self.0.census()
            }

            pub fn tag(&self, lease: &Lease) -> Option<Tag> {
                self.0.tag(&lease.clone().into())
            }

            pub fn life(&self, lease: &Lease) -> Result<Life> {
                self.0.life(&lease.clone().into())
            }

            pub fn fading(&self, lease: &Lease) -> Result<Option<Fading>> {
                Ok(self.0.suspect(&lease.clone().into())?.map(Fading))
            }

            pub fn fading_in_census(&self, lease: &Lease) -> Option<Fading> {
                self.0.suspect_in_census(&lease.clone().into()).map(Fading)
            }
        }

        #[derive(Clone, Debug)]
        pub struct Fading(Suspect);

        impl Fading {
            pub fn namespace(nsid: i32) -> Fading {
                Fading(Suspect::of_namespace(nsid))
            }

            pub fn of_record(node: &Node, record: &Record) -> Result<Option<Fading>> {
                Ok(Suspect::of_record(node, &record.to_engine())?.map(Fading))
            }

            pub fn of_link(node: &Node, link: &Link) -> Result<Option<Fading>> {
                Ok(Suspect::behind(node, link)?.map(Fading))
            }

            pub fn is_doomed(&self, node: &Node) -> Result<bool> {
                self.0.is_dying(node)
            }

            pub fn await_any(node: &Node, pods: &[Fading]) -> Result<bool> {
                let suspects: Vec<Suspect> = pods.iter().map(|pod| pod.0.clone()).collect();
                Suspect::await_a_death(node, &suspects)
            }
        }
    }

    pub mod reclaim {
        use std::collections::{BTreeSet, HashSet};
        use std::path::Path;

        use cleat_cni::{Attachment, Call, Errors, Result};
        use cleat_engine::record::names;
        use cleat_engine::teardown::{reclaim, reclaim_leases};
        use cleat_ipam::store::Lease;

        use super::life::Judge;
        use super::{Node, Record, Tag};

        pub use cleat_engine::teardown::reclaim::Reclaimed;
        pub use cleat_engine::teardown::reclaim_leases::Report as Harvest;

        pub fn record(node: &Node, tag: &Tag) -> Result<Reclaimed> {
            reclaim::if_dead(crate::engine(node), tag)
        }

        pub fn blocker(node: &Node, holder: &Record) -> Result<Reclaimed> {
            reclaim::holder_if_dead(crate::engine(node), &holder.to_engine())
        }

        pub fn sweep(node: &Node, own: &Tag) -> Result<()> {
            reclaim::sweep(crate::engine(node), own)
        }

        pub fn predecessors(node: &Node, owner: &Record) -> Result<()> {
            reclaim::remove_rules_of_former_owners(crate::engine(node), &owner.to_engine())
        }

        pub fn locked_listing(node: &Node, store: &Path) -> Result<Vec<Lease>> {
            let leases = reclaim_leases::list_under_lock(node, store)?;
            Ok(leases.into_iter().map(Lease::from).collect())
        }

        pub fn leases(
            node: &Node,
            judge: &Judge,
            store: &Path,
            leases: &[Lease],
            own: Option<&Tag>,
        ) -> Result<Harvest> {
            let pass = reclaim_leases::Pass {
                engine: crate::engine(node),
                judge: &judge.0,
                store,
                adding: own,
            };
            let leases: Vec<_> = leases.iter().cloned().map(Into::into).collect();
            pass.reclaim(&leases)
        }

        /// Runs `remove` on each attachment of the call's network that the runtime does not list.
        /// The engine's GC takes no such function, so this finds the attachments by itself.
        pub fn unlisted(
            node: &Node,
            call: &Call,
            leases: &[Lease],
            remove: impl Fn(&Attachment) -> Result<()>,
        ) -> Result<()> {
            let Some(valid) = call.valid_attachments()? else {
                return Ok(());
            };
            let containers: HashSet<_> = valid.iter().map(|(container, _)| container).collect();
            let mut owners = BTreeSet::new();
            for holder in leases.iter().filter_map(|lease| lease.holder.as_ref()) {
                // A lease that names no interface stays for any interface of its container.
                if !(holder.ifname.is_empty() && containers.contains(&holder.container)) {
                    owners.extend(holder.attachment(&call.network));
                }
            }
            owners.extend(Record::all(node)?.into_iter().map(|record| record.owner));
            owners.extend(node.rtnl()?.links()?.iter().filter_map(names::owner_of));

            let mut errors = Errors::default();
            for owner in &owners {
                let names = (owner.container.to_string(), owner.ifname.to_string());
                if owner.network == call.network && !valid.contains(&names) {
                    let removed = Tag::of(owner).lock(node).and_then(|_lock| remove(owner));
                    errors.note(removed.map_err(|error| error.within(owner)));
                }
            }
            errors.finish()
        }
    }

    pub mod teardown {
        use std::path::Path;

        use cleat_cni::{Attachment, Call, Result};
        use cleat_engine::teardown as new;

        use super::{Device, Node, Parts};
        use crate::compat::delegate::Delegate;

        pub use cleat_engine::teardown::{Reason, ifb::unless_shared as unshared_ifb};

        #[derive(Clone, Copy)]
        pub enum LinkKind<'a> {
            Bridged(&'a str),
            Routed,
        }

        impl LinkKind<'_> {
            pub(in crate::compat) fn to_engine(self) -> Device {
                match self {
                    LinkKind::Bridged(bridge) => Device::BridgedVeth {
                        bridge: bridge.into(),
                        gateway_link: bridge.into(),
                    },
                    LinkKind::Routed => Device::RoutedVeth,
                }
            }
        }

        #[derive(Clone, Copy)]
        pub struct Teardown<'a> {
            pub node: &'a Node,
            pub owner: &'a Attachment,
            pub reason: Reason,
            pub call: Option<&'a Call>,
            pub kind: Option<LinkKind<'a>>,
            pub store: Option<&'a Path>,
            pub ipam: Option<&'a Delegate>,
        }

        impl<'a> Teardown<'a> {
            pub fn new(node: &'a Node, owner: &'a Attachment, reason: Reason) -> Teardown<'a> {
                Teardown {
                    node,
                    owner,
                    reason,
                    call: None,
                    kind: None,
                    store: None,
                    ipam: None,
                }
            }

            pub fn all(&self) -> Result<()> {
                let device = self.kind.map(LinkKind::to_engine);
                let mut teardown = self.without_device_and_ipam();
                teardown.device = device.as_ref();
                let Some(ipam) = self.ipam else {
                    return teardown.all();
                };
                ipam.with_engine_form(|ipam| {
                    let ipam = Some(&ipam);
                    new::Teardown { ipam, ..teardown }.all()
                })
            }

            pub fn part(&self, parts: Parts) -> Result<()> {
                self.without_device_and_ipam().only_rules(parts.to_engine())
            }

            fn without_device_and_ipam(&self) -> new::Teardown<'a> {
                let engine = crate::engine(self.node);
                let mut teardown = new::Teardown::new(engine, self.owner, self.reason);
                teardown.call = self.call;
                teardown.store = self.store;
                teardown
            }
        }
    }
}

#[deprecated(note = "use cleat_engine's rules and record")]
pub mod rules {
    use std::net::IpAddr;

    use cleat_cni::{Attachment, Cidr, Result};
    use cleat_engine::record;
    use cleat_engine::rules::{self as new, Fallback};
    use cleat_net::Family;
    use serde::{Deserialize, Serialize};

    use super::Node;
    use super::attachment::Record;

    pub use cleat_engine::node::Backend;
    pub use cleat_engine::record::{Mapping, Opening, Protocol};
    pub use cleat_engine::rules::{remove_inherited_ports, restore_all, restore_if_flushed};

    #[derive(Clone, Copy, Debug, Default, PartialEq)]
    pub struct Parts {
        pub wire: bool,
        pub ports: bool,
        pub firewall: bool,
    }

    impl Parts {
        pub const ALL: Parts = Parts::of(record::Parts::ALL);
        pub const WIRE: Parts = Parts::of(record::Parts::INTERFACE);
        pub const PORTS: Parts = Parts::of(record::Parts::PORTS);
        pub const FIREWALL: Parts = Parts::of(record::Parts::FIREWALL);

        const fn of(parts: record::Parts) -> Parts {
            Parts {
                wire: parts.interface,
                ports: parts.ports,
                firewall: parts.firewall,
            }
        }

        pub(super) fn to_engine(self) -> record::Parts {
            record::Parts {
                interface: self.wire,
                ports: self.ports,
                firewall: self.firewall,
            }
        }

        #[must_use]
        pub fn without(self, other: Parts) -> Parts {
            Parts::of(self.to_engine().without(other.to_engine()))
        }

        #[must_use]
        pub fn others(self) -> Parts {
            Parts::ALL.without(self)
        }
    }

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    pub struct Firewall {
        pub opening: Option<Opening>,
        pub isolation: Option<Isolation>,
    }

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    pub struct Isolation {
        pub bridge: String,
        pub within: bool,
        pub backend: Backend,
    }

    impl From<&record::Firewall> for Firewall {
        fn from(firewall: &record::Firewall) -> Firewall {
            Firewall {
                opening: firewall.opening.clone(),
                isolation: firewall.isolation.as_ref().map(|isolation| Isolation {
                    bridge: isolation.bridge.clone(),
                    within: isolation.within,
                    backend: isolation.backend,
                }),
            }
        }
    }

    impl Firewall {
        pub(super) fn to_engine(&self) -> record::Firewall {
            record::Firewall {
                opening: self.opening.clone(),
                isolation: self.isolation.as_ref().map(|isolation| record::Isolation {
                    bridge: isolation.bridge.clone(),
                    within: isolation.within,
                    backend: isolation.backend,
                    allows_host_ports: false,
                }),
            }
        }
    }

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(rename_all = "camelCase")]
    pub struct Ports {
        pub backend: Backend,
        pub asked: Option<Backend>,
        pub mappings: Vec<Mapping>,
        pub targets: Vec<Cidr>,
        pub snat: bool,
        pub masq_all: bool,
        pub mark_bit: u8,
        pub mark_chain: Option<String>,
        pub conditions_v4: Vec<String>,
        pub conditions_v6: Vec<String>,
        pub order: u32,
    }

    impl From<&record::Ports> for Ports {
        fn from(ports: &record::Ports) -> Ports {
            Ports {
                backend: ports.backend,
                asked: ports.asked,
                mappings: ports.mappings.clone(),
                targets: ports.targets.clone(),
                snat: ports.snat,
                masq_all: ports.masq_all,
                mark_bit: ports.mark_bit,
                mark_chain: ports.mark_chain.clone(),
                conditions_v4: ports.conditions_v4.clone(),
                conditions_v6: ports.conditions_v6.clone(),
                order: ports.order,
            }
        }
    }

    impl Ports {
        /// A field that only the engine has gets the value that a record without it is read with.
        pub(super) fn to_engine(&self) -> record::Ports {
            record::Ports {
                backend: self.backend,
                asked: self.asked,
                mappings: self.mappings.clone(),
                targets: self.targets.clone(),
                snat: self.snat,
                masq_all: self.masq_all,
                mark_bit: self.mark_bit,
                mark_chain: self.mark_chain.clone(),
                conditions_v4: self.conditions_v4.clone(),
                conditions_v6: self.conditions_v6.clone(),
                source_ranges: None,
                order: self.order,
            }
        }

        pub fn target(&self, wanted: Family) -> Option<Cidr> {
            self.to_engine().target(wanted)
        }

        pub fn leading_to(&self, target: Cidr) -> impl Iterator<Item = Mapping> {
            Vec::from_iter(self.to_engine().leading_to(target)).into_iter()
        }

        pub fn published(&self) -> impl Iterator<Item = Mapping> {
            Vec::from_iter(self.to_engine().published()).into_iter()
        }

        pub fn overlap(&self, theirs: &Ports) -> Option<Mapping> {
            self.to_engine().overlap(&theirs.to_engine())
        }

        pub fn conditions(&self, family: Family) -> &[String] {
            family.pick(&self.conditions_v4, &self.conditions_v6)
        }

        pub fn is_conditional(&self) -> bool {
            self.to_engine().is_conditional()
        }

        pub fn has_udp(&self) -> bool {
            self.to_engine().has_udp()
        }

        pub fn masqueraded_callers(&self, target: Cidr) -> Option<Cidr> {
            self.to_engine().masqueraded_callers(target)
        }

        pub fn mark(&self) -> u32 {
            self.to_engine().mark()
        }
    }

    pub struct Contested {
        pub mapping: Mapping,
        pub holder: Record,
    }

    pub fn add(
        node: &Node,
        record: &mut Record,
        parts: Parts,
        negotiable: bool,
    ) -> Result<Option<Contested>> {
        let fallback = if negotiable {
            Fallback::ToIptables
        } else {
            Fallback::None
        };
        let parts = parts.to_engine();
        let contested = match record.change(|record| new::add(node, record, parts, fallback))? {
            new::Added::Yes => None,
            new::Added::PortIsHeld(contested) => Some(*contested),
        };
        Ok(contested.map(|contested| Contested {
            mapping: contested.mapping,
            holder: contested.holder.into(),
        }))
    }

    pub fn remove(node: &Node, record: &mut Record, parts: Parts) -> Result<()> {
        record.change(|record| new::remove(node, record, parts.to_engine()))
    }

    pub fn remove_unrecorded(
        node: &Node,
        owner: &Attachment,
        record: Option<&Record>,
        parts: Parts,
        addresses: &[IpAddr],
    ) -> Result<bool> {
        let record = record.map(Record::to_engine);
        new::remove_unrecorded(node, owner, record.as_ref(), parts.to_engine(), addresses)
    }

    pub fn missing(node: &Node, wanted: &Record) -> Result<Option<String>> {
        new::missing(node, &wanted.to_engine())
    }

    pub fn check(node: &Node, wanted: &Record) -> Result<()> {
        new::check(node, &wanted.to_engine())
    }

    pub mod flows {
        use std::net::IpAddr;

        use cleat_cni::Result;
        use cleat_engine::rules::flows as new;

        use super::{Node, Parts, Ports, Record};

        #[derive(Debug, Default)]
        pub struct Stale(new::Stale);

        impl Stale {
            pub fn after_removal(record: &Record, parts: Parts) -> Stale {
                let record = record.to_engine();
                Stale(new::Stale::after_removal(&record, parts.to_engine()))
            }

            #[must_use]
            pub fn and_udp_to(self, addresses: impl IntoIterator<Item = IpAddr>) -> Stale {
                Stale(self.0.and_udp_to(&Vec::from_iter(addresses)))
            }

            pub fn forget(&self) -> Result<()> {
                self.0.forget()
            }
        }

        pub fn forget_addresses(dead: impl IntoIterator<Item = IpAddr>) -> Result<()> {
            new::forget_addresses(&Vec::from_iter(dead))
        }

        pub fn forget_before(node: &Node, ports: &Ports) -> Result<()> {
            new::forget_before(node, &ports.to_engine())
        }
    }

    pub mod iptables {
        pub use cleat_engine::rules::iptables::{
            check_chain_name, is_installed, program, remove_additions, restore, restore_if_used,
        };
    }

    pub mod native {
        use std::collections::BTreeMap;

        use cleat_cni::Result;
        use cleat_engine::Node;
        use cleat_engine::record::Tag;
        use cleat_engine::rules::nftables;

        pub use cleat_engine::rules::nftables::{is_damaged, remove_tables};

        /// The attachments that have elements but no record, and whether each is proved dead.
        pub fn orphans(node: &Node) -> Result<BTreeMap<Tag, bool>> {
            let orphans = nftables::orphans(node)?.into_iter();
            Ok(orphans.map(|(tag, life)| (tag, life.is_dead())).collect())
        }
    }

    pub mod need {
        pub use cleat_engine::rules::choice::reason_for_iptables as for_iptables;
    }

    pub mod reference {
        use cleat_cni::Result;

        use super::{Node, Record};

        pub fn hand_over(node: &Node, record: &Record) -> Result<()> {
            cleat_engine::rules::reference::hand_over(node, &record.to_engine())
        }

        pub mod ports {
            pub use cleat_engine::rules::reference::ports::{Published, list};
        }
    }
}

#[deprecated(note = "use cleat_engine::attach, with a cleat_engine::driver::Driver")]
pub mod wire {
    use std::path::{Path, PathBuf};

    use cleat_cni::{Call, Dns, Error, Mac, Outcome, Result};
    use cleat_engine::attach::interface::{self, Dad};
    use cleat_engine::attach::{self, PodInterface, veth};
    use cleat_engine::driver::{Add, Expected};
    use cleat_engine::health::{self, LinkState};
    use cleat_engine::node::Pod;
    use cleat_engine::record::{self, names};
    use cleat_engine::{compat as steps, plugin};
    use cleat_ipam::HostLocal;
    use cleat_net::Rtnl;
    use cleat_net::rtnl::{Link, LinkChange};

    use super::Node;
    use super::attachment::claim::Segment;
    use super::attachment::teardown::{LinkKind, Reason, Teardown};
    use super::attachment::{Record, Tag, Wire, reclaim};
    use super::delegate::Delegate;
    use super::host_local::Wired;
    use super::rules::{self, Parts};

    pub use cleat_engine::attach::interface::await_local as wait_until_local;
    pub use cleat_engine::attach::veth::Keys;
    pub use cleat_engine::record::names::owner_of;

    pub enum Ipam {
        None,
        HostLocal(HostLocal),
        Other(Delegate, Option<PathBuf>),
    }

    impl Ipam {
        pub fn read(call: &Call) -> Result<Ipam> {
            // Reading looks at the table of plugins, and never at the node.
            match attach::Ipam::read(crate::engine(&Node::default()), call)? {
                attach::Ipam::None => Ok(Ipam::None),
                attach::Ipam::Ranges(ranges) => Ok(Ipam::HostLocal(ranges)),
                attach::Ipam::Delegated { delegate, store } => {
                    let delegate = match delegate {
                        plugin::Delegate::BuiltIn(row) => {
                            Delegate::find("ipam.type", row.name, &call.env.path)?
                        }
                        plugin::Delegate::Program(file) => Delegate::Program(file),
                    };
                    Ok(Ipam::Other(delegate, store))
                }
            }
        }

        pub fn store(&self) -> Option<&Path> {
            match self {
                Ipam::None => None,
                Ipam::HostLocal(ranges) => Some(&ranges.directory),
                Ipam::Other(_, store) => store.as_deref(),
            }
        }

        fn with_engine_form<T>(&self, work: impl FnOnce(&attach::Ipam) -> T) -> T {
            match self {
                Ipam::None => work(&attach::Ipam::None),
                Ipam::HostLocal(ranges) => work(&attach::Ipam::Ranges(ranges.clone())),
                Ipam::Other(delegate, store) => delegate.with_engine_form(|delegate| {
                    let store = store.clone();
                    work(&attach::Ipam::Delegated { delegate, store })
                }),
            }
        }
    }

    /// An ADD in progress. The user may change any field, so each step reads them anew.
    pub struct Wiring<'a> {
        pub node: &'a Node,
        pub call: &'a Call,
        pub keys: Keys,
        pub ipam: Ipam,
        pub pod: Pod,
        pub record: Record,
        has_asked_ipam: bool,
    }

    /// Runs an ADD's `steps`, and undoes them if one fails.
    pub fn add(
        node: &Node,
        call: &Call,
        wire: Wire,
        ipam: Ipam,
        steps: impl FnOnce(&mut Wiring) -> Result<Outcome>,
    ) -> Result<Outcome> {
        let keys = Keys::read(call)?;
        let engine = crate::engine(node);
        let (_lock, pod, mut record) =
            ipam.with_engine_form(|ipam| steps::begin_add(engine, call, wire.device(), ipam))?;
        record.gateways = wire.gateways;
        let mut wiring = Wiring {
            node,
            call,
            keys,
            ipam,
            pod,
            record: record.into(),
            has_asked_ipam: false,
        };
        let outcome = wiring.record.save(node).and_then(|()| steps(&mut wiring));
        if outcome.is_err() {
            node.warn_on_error(wiring.undo());
        }
        outcome
    }

    impl Wiring<'_> {
        fn undo(&self) -> Result<()> {
            let mut teardown = Teardown::new(self.node, &self.record.owner, Reason::Undo);
            teardown.call = Some(self.call);
            if self.has_asked_ipam
                && let Ipam::Other(delegate, _) = &self.ipam
            {
                teardown.ipam = Some(delegate);
            }
            teardown.all()
        }

        fn with_add<T>(&self, work: impl FnOnce(&Add) -> T) -> T {
            self.ipam.with_engine_form(|ipam| {
                work(&Add {
                    node: self.node,
                    call: self.call,
                    pod: &self.pod,
                    record: &self.record.to_engine(),
                    has_ipam: !ipam.is_none(),
                    ranges: ipam.ranges(),
                })
            })
        }

        pub fn plug(&self, bridge: Option<&Link>, mac: Option<Mac>) -> Result<Link> {
            let pair = veth::Pair {
                bridge,
                mtu: self.keys.mtu(),
                pod_mac: mac,
            };
            let link = self.with_add(|add| pair.create(add))?;
            let up = cleat_net::rtnl::LinkChange::up();
            self.node.rtnl()?.change_link(&link, &up)?;
            Ok(Link { up: true, ..link })
        }

        pub fn get_addresses(&mut self, link: &Link, segment: Segment) -> Result<Outcome> {
            self.has_asked_ipam = true;
            let engine = crate::engine(self.node);
            let record = self.record.to_engine();
            let host_end = Wired { link, segment }.to_engine();
            self.ipam.with_engine_form(|ipam| {
                steps::get_addresses(engine, self.call, &record, &host_end, ipam)
            })
        }

        pub fn add_rules(&mut self, outcome: &Outcome, spoof_guard: Option<Mac>) -> Result<()> {
            let node = self.node;
            let record = &mut self.record;
            record.addresses = outcome.ips.iter().map(|ip| ip.address).collect();
            if let Some(wire) = &mut record.wire {
                wire.gateways = outcome.ips.iter().filter_map(|ip| ip.gateway).collect();
                let next_hops = outcome.routes.iter().filter_map(|route| route.gw);
                wire.gateways.extend(next_hops);
            }
            reclaim::predecessors(node, record)?;

            record.spoof_guard = spoof_guard;
            record.masquerade = if outcome.ips.is_empty() {
                None
            } else {
                self.keys.plan().masquerade_in(node)
            };
            if !record.has_rules() {
                node.warn_on_error(rules::restore_if_flushed(node));
                record.save(node)?;
                return record.point_addresses_here(node);
            }
            let negotiable = self.keys.ip_masq_backend.is_none() && spoof_guard.is_none();
            rules::add(node, record, Parts::WIRE, negotiable)?;
            Ok(())
        }

        pub fn enable_forwarding(&self) -> Result<()> {
            self.with_add(veth::enable_forwarding)
        }

        pub fn finish(&self, link: &Link, mut outcome: Outcome) -> Result<Outcome> {
            if self.keys.dns != Dns::default() {
                outcome.dns = self.keys.dns.clone();
            }
            // Old versions cannot express a result without an address.
            if outcome.ips.is_empty() {
                outcome.to_json(self.call.version)?;
            }
            let change = LinkChange {
                alias: Some(names::alias(&self.record.owner)),
                ..LinkChange::default()
            };
            self.node.rtnl()?.change_link(link, &change)?;
            Ok(outcome)
        }
    }

    pub fn del(node: &Node, call: &Call, kind: LinkKind) -> Result<()> {
        attach::del(crate::engine(node), call, &kind.to_engine())
    }

    pub fn gc(node: &Node, call: &Call, kind: LinkKind) -> Result<()> {
        attach::gc(crate::engine(node), call, &kind.to_engine())
    }

    pub fn status(node: &Node, call: &Call, segment: Segment) -> Result<()> {
        Keys::read(call)?;
        attach::status(crate::engine(node), call, Some(segment))
    }

    /// Returns the host link.
    pub fn check(
        node: &Node,
        call: &Call,
        previous: &Outcome,
        spoof_checked: bool,
        up: bool,
    ) -> Result<Link> {
        let mut plan = Keys::read(call)?.plan();
        plan.spoof_guard = spoof_checked;
        let pod = Pod::open(call)?;
        let record = record::Record::load(node, &Tag::of(&call.attachment()?))?;
        let host_link = pod.host_link(node)?;
        let expected = Expected {
            node,
            host_link: host_link.as_ref(),
            pod: &pod,
            interface: &check_interface(&pod, previous, up)?,
            result: previous,
            record: record.as_ref(),
        };
        let mut differences = Vec::new();
        let host_link = health::veth::examine_host_link(&expected, &mut differences)?;
        health::fail_on_any(differences)?;
        steps::check_ipam_and_rules(crate::engine(node), call, &plan, &expected)?;
        host_link.ok_or_else(|| Error::mismatch("the pod has no host link"))
    }

    /// Returns the pod's interface.
    pub fn check_interface(pod: &Pod, previous: &Outcome, up: bool) -> Result<Link> {
        let interface = pod.interface()?;
        let expected = Expected {
            node: &Node::default(),
            pod,
            interface: &interface,
            host_link: None,
            result: previous,
            record: None,
        };
        let state = if up {
            LinkState::Up
        } else {
            LinkState::LeftToThePod
        };
        health::fail_on_any(health::interface_differences(&expected, state)?)?;
        Ok(interface)
    }

    pub fn check_gateways(node: &Node, link: &Link, previous: &Outcome) -> Result<()> {
        health::fail_on_any(health::veth::gateway_differences(node, link, previous)?)
    }

    pub struct Interface<'a> {
        pod: &'a Pod,
        pub link: Link,
    }

    impl<'a> Interface<'a> {
        pub fn of(pod: &'a Pod) -> Result<Interface<'a>> {
            let link = pod.interface()?;
            Ok(Interface { pod, link })
        }

        fn to_engine(&self) -> PodInterface<'a> {
            PodInterface {
                pod: self.pod,
                link: self.link.clone(),
            }
        }

        pub fn described(&self) -> cleat_cni::Interface {
            self.to_engine().for_result()
        }

        pub fn describe(link: &Link) -> cleat_cni::Interface {
            interface::for_result(link)
        }

        pub fn bring_up(&self, outcome: &Outcome, detect_duplicates: bool) -> Result<()> {
            let dad = if detect_duplicates { Dad::On } else { Dad::Off };
            self.to_engine().bring_up(outcome, dad)
        }

        pub fn await_ready(&self, node: &Rtnl, links: &[&Link], outcome: &Outcome) -> Result<()> {
            let pod_end = self.to_engine();
            pod_end.await_running()?;
            for link in links {
                interface::await_running(node, link)?;
            }
            pod_end.await_addresses(outcome)
        }

        pub fn add_routes(&self, outcome: &Outcome) -> Result<()> {
            self.to_engine().add_routes(outcome)
        }

        pub fn announce(&self) -> Result<()> {
            self.to_engine().announce()
        }
    }
}

#[cfg(test)]
mod tests {
    use cleat_engine::record::Device;

    use super::attachment::Record;
    use super::*;

    const FORMAT_1: &str = include_str!("../../engine/src/record/format-1.json");

    #[test]
    fn a_record_keeps_its_json() {
        let record: Record = serde_json::from_str(FORMAT_1).unwrap();
        assert_eq!(serde_json::to_string(&record).unwrap(), FORMAT_1.trim_end());
    }

    #[test]
    fn changes_to_a_record_reach_the_engine() {
        let mut record = Record::parse(FORMAT_1.as_bytes()).unwrap();
        record.wire.as_mut().unwrap().gateways.clear();
        record.ports.as_mut().unwrap().order += 1;
        record.shaped = !record.shaped;
        let line = record.to_engine().to_line().unwrap();
        assert_eq!(line, serde_json::to_string(&record).unwrap());
    }

    #[test]
    fn a_device_that_has_no_old_form_is_not_lost() {
        let mut source = Record::parse(FORMAT_1.as_bytes()).unwrap().to_engine();
        source.device = Some(Device::InPod {
            kind: "macvlan".into(),
            details: 7.into(),
        });
        let record = Record::from(source.clone());
        assert_eq!(record.wire, None);
        assert_eq!(record.to_engine(), source);
    }

    #[test]
    fn the_stand_in_returns_to_the_outer_plugin() {
        ptp::PLUGIN.with_row(|_| {
            static_ipam::PLUGIN.with_row(|_| assert_eq!(current().unwrap().name, "static"));
            assert_eq!(current().unwrap().name, "ptp");
        });
    }
}
