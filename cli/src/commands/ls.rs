//! `cleat ls`.

use std::net::IpAddr;
use std::path::PathBuf;

use cleat_ipam::{Life, Range, RangeSet};
use cleat_plugins::ipam::dhcp::Phase;
use serde_json::{Value, json};

use super::owner_filter::OwnerFilter;
use crate::output::{self, Style, Table, listed, say};
use crate::survey::{Entry, HostPort, Places, Pool, Survey, state};

/// The units of an age above seconds, each with its length in seconds, from the longest.
const AGE_UNITS: [(char, u64); 3] = [('d', 86_400), ('h', 3_600), ('m', 60)];

#[derive(clap::Args)]
pub struct Ls {
    /// An address, a host port, part of a pod's name, or the start of a container ID
    filter: Option<String>,
    /// Only the attachment with this address
    #[arg(long)]
    address: Option<IpAddr>,
    /// Only those that publish this host port, such as 8080 or 53/udp
    #[arg(long)]
    port: Option<HostPort>,
    #[command(flatten)]
    owner: OwnerFilter,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    places: Places,
}

impl Ls {
    fn shows(&self, entry: &Entry) -> bool {
        self.address.is_none_or(|ip| has_address(entry, ip))
            && self.port.is_none_or(|port| has_port(entry, port))
            && self
                .filter
                .as_deref()
                .is_none_or(|word| matches_word(entry, word))
            && self.owner.passes(entry.pod.as_deref(), &entry.container)
    }

    fn is_filtered(&self) -> bool {
        self.filter.is_some()
            || self.address.is_some()
            || self.port.is_some()
            || self.owner.is_set()
    }

    pub fn run(&self) {
        let survey = Survey::take(&self.places);
        let entries: Vec<&Entry> = survey
            .entries
            .iter()
            .filter(|entry| self.shows(entry))
            .collect();
        let networks = networks(&survey);
        if self.json {
            let attachments: Vec<Value> = entries.iter().map(|entry| entry.to_json()).collect();
            let networks: Vec<Value> = networks.iter().map(ListedNetwork::to_json).collect();
            output::document(json!({
                "networks": networks,
                "attachments": attachments,
                "unseen": survey.unseen(),
            }));
        } else if self.is_filtered() {
            print_entries(&entries, "No attachment matches.");
        } else {
            print_networks(&survey, &networks);
            print_entries(&entries, "No attachments.");
        }
        survey.report_unseen();
    }
}

fn has_address(entry: &Entry, ip: IpAddr) -> bool {
    entry.addresses().contains(&ip.to_canonical())
}

fn has_port(entry: &Entry, port: HostPort) -> bool {
    entry.ports().iter().any(|mapping| port.names(mapping))
}

/// Whether the word is the entry's address, its host port, part of its pod's name, or the start of its ID.
fn matches_word(entry: &Entry, word: &str) -> bool {
    word.parse().is_ok_and(|ip| has_address(entry, ip))
        || word.parse().is_ok_and(|port| has_port(entry, port))
        || entry.pod.as_ref().is_some_and(|pod| pod.contains(word))
        || entry.container.starts_with(word)
}

/// A network that has a list, leases, or both.
struct ListedNetwork<'a> {
    name: &'a str,
    file: Option<String>,
    pool: Option<&'a Pool>,
}

fn networks(survey: &Survey) -> Vec<ListedNetwork<'_>> {
    let mut all: Vec<ListedNetwork> = Vec::new();
    for network in survey.all_networks() {
        let name: &str = &network.list.name;
        if all.iter().any(|known| known.name == name) {
            continue;
        }
        let store = network.store.as_ref();
        all.push(ListedNetwork {
            name,
            file: network.list_file(),
            pool: survey
                .pools
                .iter()
                .find(|pool| Some(&pool.directory) == store),
        });
    }
    for pool in &survey.pools {
        let is_empty = pool.used(None) == Some(0);
        let is_listed = all
            .iter()
            .any(|known| known.store() == Some(&pool.directory));
        if !is_empty && !is_listed {
            all.push(ListedNetwork {
                name: &pool.network,
                file: None,
                pool: Some(pool),
            });
        }
    }
    all
}

impl ListedNetwork<'_> {
    fn store(&self) -> Option<&PathBuf> {
        Some(&self.pool?.directory)
    }

    fn sets(&self) -> &[RangeSet] {
        match self.pool {
            Some(pool) => &pool.sets,
            None => &[],
        }
    }

    /// How many addresses are leased, if that is known: of one range set, or in all.
    fn used(&self, set: Option<&RangeSet>) -> Option<usize> {
        self.pool?.used(set)
    }

    fn to_json(&self) -> Value {
        let mut ranges = Vec::new();
        for set in self.sets() {
            let subnets: Vec<_> = set.0.iter().map(|range| range.subnet).collect();
            ranges.push(json!({
                "range": set.to_string(),
                "subnets": subnets,
                "used": self.used(Some(set)),
                "capacity": u64::try_from(set.capacity()).unwrap_or(u64::MAX),
            }));
        }
        json!({
            "name": self.name,
            "list": self.file,
            "store": self.store().map(|directory| directory.to_string_lossy()),
            "leases": self.used(None),
            "ranges": ranges,
        })
    }

    fn cells(&self, range: String, used: Option<String>) -> [String; 4] {
        let file = self.file.clone().unwrap_or_default();
        [self.name.into(), range, used.unwrap_or_default(), file]
    }
}

fn print_networks(survey: &Survey, networks: &[ListedNetwork]) {
    if networks.is_empty() {
        let directories = listed(survey.directories.iter().map(|path| path.display()));
        say(format_args!("No lists in {directories}."));
        return;
    }
    let mut table = Table::new(["NETWORK", "RANGE", "USED", "LIST"]);
    for network in networks {
        for set in network.sets() {
            let range = listed(set.0.iter().map(Range::brief));
            let used = network
                .used(Some(set))
                .map(|used| usage(used, set.capacity()));
            table.row(network.cells(range, used), None);
        }
        if network.sets().is_empty() {
            let used = network.used(None).map(|used| used.to_string());
            table.row(network.cells(String::new(), used), None);
        }
    }
    table.print();
    say("");
}

/// `2 of 253 (0%)`, or `2 of 1.8e19` for a large IPv6 range.
fn usage(used: usize, capacity: u128) -> String {
    if capacity > u32::MAX.into() {
        return format!("{used} of {:.1e}", capacity as f64);
    }
    let percent = (100 * used as u128).checked_div(capacity).unwrap_or(100);
    format!("{used} of {capacity} ({percent}%)")
}

fn print_entries(entries: &[&Entry], message_if_none: &str) {
    if entries.is_empty() {
        say(message_if_none);
        return;
    }
    let mut table = Table::new([
        "POD",
        "CONTAINER",
        "NETWORK",
        "ADDRESSES",
        "HOST LINK",
        "PORTS",
        "AGE",
        "STATE",
    ]);
    for entry in entries {
        let style = match entry.life() {
            Life::Alive => None,
            Life::Unknown(_) => Some(Style::Yellow),
            Life::Dead(_) => Some(Style::Red),
        };
        table.row(entry_cells(entry), style);
    }
    table.print();
}

fn entry_cells(entry: &Entry) -> [String; 8] {
    let host_link = match (&entry.link, entry.pod_link_kind()) {
        (Some(link), _) => link.name.clone(),
        (None, Some(kind)) => format!("({kind})"),
        (None, None) => String::new(),
    };
    let mappings = entry.ports();
    let ports = mappings
        .iter()
        .map(|mapping| format!("{mapping}->{}", mapping.container_port));
    let state = match state(entry.life()) {
        (word, Some(reason)) => format!("{word}: {reason}"),
        (word, None) if entry.dhcp_phase() == Some(Phase::Ended) => {
            format!("{word}: its DHCP lease has ended")
        }
        (word, None) => word.into(),
    };
    [
        entry.pod.clone().unwrap_or_default(),
        format!("{:.12}", entry.container),
        entry.network.clone(),
        listed(entry.addresses()),
        host_link,
        listed(ports),
        entry.age().map(age).unwrap_or_default(),
        state,
    ]
}

/// An age in the longest unit of which it has at least two.
fn age(seconds: u64) -> String {
    for (unit, length) in AGE_UNITS {
        let count = seconds / length;
        if count >= 2 {
            return format!("{count}{unit}");
        }
    }
    format!("{seconds}s")
}
