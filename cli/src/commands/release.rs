//! `cleat release`.

use std::fmt::{self, Display};
use std::net::IpAddr;
use std::str::FromStr;

use cleat_cni::{Code, Error, Result, text};
use cleat_engine::Node;
use cleat_engine::liveness::{Census, inside};
use cleat_engine::record::{Parts, Tag};
use cleat_engine::rules::flows;
use cleat_engine::teardown::{Reason, Teardown};
use cleat_ipam::Life;
use cleat_ipam::leases::Store;
use cleat_plugins::chained::portmap::inherited;

use super::logged::logged;
use crate::output::{listed, say};
use crate::survey::{Entry, Held, HostPort, Places, Survey};

#[derive(clap::Args)]
pub struct Release {
    /// An address, or a host port such as 8080 or 53/udp
    #[arg(value_name = "ADDRESS|PORT")]
    wanted: Wanted,
    /// The network, if several have the address or the port
    #[arg(long)]
    network: Option<String>,
    /// Take it from a pod that is alive. That pod loses its whole interface
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    places: Places,
}

#[derive(Clone, Copy)]
enum Wanted {
    Address(IpAddr),
    Port(HostPort),
}

impl FromStr for Wanted {
    type Err = String;

    fn from_str(given: &str) -> Result<Wanted, String> {
        if let Ok(ip) = given.parse::<IpAddr>() {
            return Ok(Wanted::Address(ip.to_canonical()));
        }
        if let Ok(port) = given.parse() {
            return Ok(Wanted::Port(port));
        }
        Err(format!(
            "{} is no address or host port; write one like 10.1.0.5, 8080 or 53/udp",
            text::quoted(given)
        ))
    }
}

impl Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Wanted::Address(ip) => write!(f, "the address {ip}"),
            Wanted::Port(port) => write!(f, "host port {port}"),
        }
    }
}

impl Release {
    pub fn run(&self) -> Result<()> {
        let first = Survey::take(&self.places);
        let owner = self.holder(&first)?.owner();
        // A call for the attachment may be running. Once it has ended, look again.
        let _lock = match &owner {
            Some(owner) => Some(Tag::of(owner).lock(&first.node)?),
            None => None,
        };
        let survey = Survey::take(&self.places);
        let entry = self.holder(&survey)?;
        if entry.owner() != owner {
            let problem = format!("{} has just changed hands; try again", self.wanted);
            return Err(Error::new(Code::TRY_AGAIN, problem));
        }
        logged("release", &survey.node, || self.release(&survey, entry))
    }

    fn release(&self, survey: &Survey, entry: &Entry) -> Result<()> {
        let is_alive = entry.life() == Life::Alive;
        let released = match self.wanted {
            _ if self.force => release_by_force(survey, entry)?,
            Wanted::Address(ip) if is_alive => self.release_second_lease(survey, entry, ip)?,
            Wanted::Address(_) => release_attachment(survey, entry)?,
            Wanted::Port(_) if is_alive => return Err(self.refusal(entry)),
            Wanted::Port(_) => release_ports(&survey.node, entry)?,
        };
        let holder = entry.name();
        say(format_args!("Released {released} ({holder})."));
        let repair = format!("released {released} ({holder}) on the operator's word");
        survey.node.report_repair(repair);
        Ok(())
    }

    /// The one attachment that has what is wanted. Of several, a live one is never meant.
    fn holder<'a>(&self, survey: &'a Survey) -> Result<&'a Entry> {
        if let Some(unseen) = survey.unseen().first() {
            return Err(Error::new(
                Code::IO,
                format!("nothing is released, as this could not see {unseen}"),
            ));
        }
        let (alive, others): (Vec<&Entry>, Vec<&Entry>) = survey
            .entries
            .iter()
            .filter(|entry| self.matches(entry))
            .partition(|entry| entry.life() == Life::Alive);
        if let Some(first) = others.first() {
            if others.iter().any(|other| other.network != first.network) {
                return Err(Error::conflict(format!(
                    "{} is held on {}; choose one with --network",
                    self.wanted,
                    listed(others.iter().map(|entry| &entry.network))
                )));
            }
            return Ok(first);
        }
        if self.force
            && alive
                .iter()
                .any(|other| other.container != alive[0].container)
        {
            return Err(Error::conflict(format!(
                "{} has several live holders, on {}; choose one with --network",
                self.wanted,
                listed(alive.iter().map(|entry| &entry.network))
            )));
        }
        match alive.first() {
            Some(entry) => Ok(entry),
            None => Err(Error::conflict(format!(
                "no attachment has {}; see `cleat ls`",
                self.wanted
            ))),
        }
    }

    /// Whether the entry has what is wanted, on the network that was named.
    fn matches(&self, entry: &Entry) -> bool {
        if let Some(network) = &self.network
            && entry.network != *network
        {
            return false;
        }
        match self.wanted {
            Wanted::Address(ip) => entry.addresses().contains(&ip),
            Wanted::Port(port) => entry.ports().iter().any(|mapping| port.names(mapping)),
        }
    }

    fn refusal(&self, entry: &Entry) -> Error {
        let link = match &entry.link {
            Some(link) => format!(" behind {}", link.name),
            None => String::new(),
        };
        Error::conflict(format!(
            "{} belongs to {}, which is alive{link}; stop it, end whatever holds its namespace, or cut it off with --force",
            self.wanted,
            entry.name()
        ))
    }

    /// Of a live pod's leases, only a second one can go, whose address no namespace holds.
    fn release_second_lease(&self, survey: &Survey, entry: &Entry, ip: IpAddr) -> Result<String> {
        let (named, others): (Vec<&Held>, Vec<&Held>) =
            entry.leases.iter().partition(|held| held.lease.ip == ip);
        let has_another = others
            .iter()
            .any(|other| other.lease.ip.is_ipv4() == ip.is_ipv4());
        if named.is_empty() || !has_another {
            return Err(self.refusal(entry));
        }
        let census = Census::take(&survey.node)?;
        if !census.judge(ip).is_dead() {
            return Err(self.refusal(entry));
        }
        for held in named {
            release_lease(survey, held)?;
        }
        Ok(format!("the second lease {ip}"))
    }
}

fn release_lease(survey: &Survey, held: &Held) -> Result<()> {
    let directory = &survey.pools[held.pool].directory;
    if let Some(mut store) = Store::open(directory, survey.node.boot()?)? {
        store.release(std::slice::from_ref(&held.lease))?;
    }
    Ok(())
}

/// Takes the interface from a namespace that still exists, and then frees all that it had.
fn release_by_force(survey: &Survey, entry: &Entry) -> Result<String> {
    let node = &survey.node;
    release_ports(node, entry)?;
    match entry.living_record() {
        Some(record) if record.device.is_some() => {
            Teardown::new(cleat_plugins::engine(node), &record.owner, Reason::Asked).all()?;
        }
        _ => remove_foreign_link(node, entry)?,
    }
    release_attachment(survey, entry)
}

fn remove_foreign_link(node: &Node, entry: &Entry) -> Result<()> {
    let rtnl = node.rtnl()?;
    if let Some(link) = &entry.link {
        return Ok(rtnl.delete_link(link)?);
    }
    let addresses = entry.addresses();
    let mut holders = inside::all_links(node)?;
    holders.retain(|found| {
        let held = rtnl
            .addresses_in(found.nsid)
            .ok()
            .flatten()
            .unwrap_or_default();
        let mut held = held
            .iter()
            .filter(|address| address.link == found.link.index);
        found.link.name == entry.ifname && held.any(|it| addresses.contains(&it.network.ip()))
    });
    if let [only] = holders.as_slice() {
        return Ok(rtnl.delete_link_in(only.nsid, &only.link.name)?);
    }
    if entry.life() == Life::Alive {
        return Err(Error::conflict(format!(
            "the link of {} cannot be found; end whatever holds its namespace",
            entry.name()
        )));
    }
    Ok(())
}

/// No address is free while something points at it, so the whole attachment goes. Returns what was released.
fn release_attachment(survey: &Survey, entry: &Entry) -> Result<String> {
    let node = &survey.node;
    release_ports(node, entry)?;
    let census = Census::take(node)?;
    let addresses = entry.addresses();
    // Another attachment may be using an address. Then the rules and flows that name it are that one's.
    let mut unused = addresses.clone();
    unused.retain(|ip| census.judge(*ip) != Life::Alive);
    if let Some(owner) = entry.owner() {
        let store = match entry.leases.first() {
            Some(held) if unused == addresses => Some(survey.pools[held.pool].directory.as_path()),
            _ => None,
        };
        let teardown = Teardown {
            store,
            ..Teardown::new(cleat_plugins::engine(node), &owner, Reason::Asked)
        };
        teardown.all()?;
    }
    flows::forget_addresses(&unused)?;
    for held in &entry.leases {
        release_lease(survey, held)?;
    }
    Ok(listed(addresses))
}

/// An attachment's host ports are made and removed together. Returns what was released.
fn release_ports(node: &Node, entry: &Entry) -> Result<String> {
    if let Some((record, _)) = &entry.record {
        Teardown::new(cleat_plugins::engine(node), &record.owner, Reason::Asked)
            .only_rules(Parts::PORTS)?;
    }
    inherited::remove_all(node, entry.inherited.iter().map(|(port, _)| port))?;
    Ok(format!("host port {}", listed(entry.ports())))
}
