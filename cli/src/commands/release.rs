//! `cleat release`.

use std::fmt::{self, Display};
use std::net::IpAddr;
use std::str::FromStr;

use cleat_cni::{Code, Error, Result, text};
use cleat_ipam::Life;
use cleat_ipam::store::Store;
use cleat_plugins::Node;
use cleat_plugins::attachment::Tag;
use cleat_plugins::attachment::teardown::{Reason, Teardown};
use cleat_plugins::node::census::Census;
use cleat_plugins::portmap::inherited;
use cleat_plugins::rules::{Parts, flows};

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
        let address = given
            .parse()
            .map(|ip: IpAddr| Wanted::Address(ip.to_canonical()));
        address.or(given.parse().map(Wanted::Port)).map_err(|_| {
            format!(
                "{} is no address or host port; write one like 10.1.0.5, 8080 or 53/udp",
                text::quoted(given)
            )
        })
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
        let _lock = owner
            .as_ref()
            .map(|owner| first.node.lock_attachment(&Tag::of(owner)))
            .transpose()?;
        let survey = Survey::take(&self.places);
        let (node, entry) = (&survey.node, self.holder(&survey)?);
        if entry.owner() != owner {
            return Err(Error::new(
                Code::TRY_AGAIN,
                format!("{} has just changed hands; try again", self.wanted),
            ));
        }
        super::logged("release", node, || {
            let released = match self.wanted {
                Wanted::Address(ip) if entry.life() == Life::Alive => {
                    self.surplus_lease(&survey, entry, ip)?
                }
                Wanted::Port(_) if entry.life() == Life::Alive => return Err(self.refusal(entry)),
                Wanted::Address(_) => attachment(&survey, entry)?,
                Wanted::Port(_) => ports(node, entry)?,
            };
            say(format_args!("Released {released} ({}).", entry.name()));
            node.repaired(format!(
                "released {released} ({}) on the operator's word",
                entry.name()
            ));
            Ok(())
        })
    }

    /// The one attachment that has what is wanted. Of several, a live one is never meant.
    fn holder<'a>(&self, survey: &'a Survey) -> Result<&'a Entry> {
        if let Some(unseen) = survey.unseen().first() {
            return Err(Error::new(
                Code::IO,
                format!("nothing is released, as this could not see {unseen}"),
            ));
        }
        let holds = |entry: &&Entry| match self.wanted {
            Wanted::Address(ip) => entry.addresses().contains(&ip),
            Wanted::Port(port) => entry.ports().iter().any(|mapping| port.names(mapping)),
        };
        let in_network = |entry: &&Entry| {
            self.network
                .as_ref()
                .is_none_or(|network| entry.network == *network)
        };
        let (alive, others): (Vec<_>, Vec<_>) = survey
            .entries
            .iter()
            .filter(holds)
            .filter(in_network)
            .partition(|entry| entry.life() == Life::Alive);
        match (&others[..], alive.first()) {
            ([first, rest @ ..], _) if rest.iter().all(|other| other.network == first.network) => {
                Ok(first)
            }
            ([], Some(alive)) => Ok(alive),
            ([], None) => Err(Error::conflict(format!(
                "no attachment has {}; see `cleat ls`",
                self.wanted
            ))),
            _ => Err(Error::conflict(format!(
                "{} is held on {}; choose one with --network",
                self.wanted,
                listed(others.iter().map(|entry| &entry.network))
            ))),
        }
    }

    fn refusal(&self, entry: &Entry) -> Error {
        let link = entry
            .link
            .as_ref()
            .map(|link| format!(" behind {}", link.name))
            .unwrap_or_default();
        Error::conflict(format!(
            "{} belongs to {}, which is alive{link}; stop it, or end whatever holds its namespace",
            self.wanted,
            entry.name()
        ))
    }

    /// Of a live pod's leases, only a second one can go, whose address no namespace holds.
    fn surplus_lease(&self, survey: &Survey, entry: &Entry, ip: IpAddr) -> Result<String> {
        let (named, others): (Vec<&Held>, Vec<&Held>) =
            entry.leases.iter().partition(|held| held.lease.ip == ip);
        let doubled = others
            .iter()
            .any(|other| other.lease.ip.is_ipv4() == ip.is_ipv4());
        if !doubled || named.is_empty() || !Census::take(&survey.node)?.judge(ip).is_dead() {
            return Err(self.refusal(entry));
        }
        named
            .into_iter()
            .try_for_each(|held| release_lease(survey, held))
            .map(|()| format!("the second lease {ip}"))
    }
}

fn release_lease(survey: &Survey, held: &Held) -> Result<()> {
    let store = Store::open(&survey.pools[held.pool].directory, survey.node.boot()?)?;
    store.map_or(Ok(()), |mut store| {
        store.release(std::slice::from_ref(&held.lease))
    })
}

/// No address is free while something points at it, so the whole attachment goes.
fn attachment(survey: &Survey, entry: &Entry) -> Result<String> {
    let node = &survey.node;
    ports(node, entry)?;
    let census = Census::take(node)?;
    // Another attachment may be using an address. Then the rules and flows that name it are that one's.
    let unused: Vec<IpAddr> = entry
        .addresses()
        .into_iter()
        .filter(|ip| census.judge(*ip) != Life::Alive)
        .collect();
    if let Some(owner) = entry.owner() {
        let store = entry
            .leases
            .first()
            .map(|held| &*survey.pools[held.pool].directory);
        let store = store.filter(|_| unused == entry.addresses());
        Teardown {
            store,
            ..Teardown::new(node, &owner, Reason::Asked)
        }
        .all()?;
    }
    flows::forget_addresses(unused)?;
    entry
        .leases
        .iter()
        .try_for_each(|held| release_lease(survey, held))?;
    Ok(listed(entry.addresses()))
}

/// An attachment's host ports are made and removed together.
fn ports(node: &Node, entry: &Entry) -> Result<String> {
    if let Some((record, _)) = &entry.record {
        Teardown::new(node, &record.owner, Reason::Asked).part(Parts::PORTS)?;
    }
    inherited::remove_all(node, entry.inherited.iter().map(|(port, _)| port))?;
    Ok(format!("host port {}", listed(entry.ports())))
}
