//! `cleat ls`.

use std::net::IpAddr;

use cleat_ipam::{Life, RangeSet};
use serde_json::{Value, json};

use crate::output::{self, Style, Table, listed, say};
use crate::survey::{Entry, HostPort, Places, Pool, Survey, state};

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
    owner: super::OwnerFilter,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    places: Places,
}

impl Ls {
    fn shows(&self, entry: &Entry) -> bool {
        let has_address = |ip: IpAddr| entry.addresses().contains(&ip.to_canonical());
        let has_port = |port: HostPort| entry.ports().iter().any(|mapping| port.names(mapping));
        let matches = |word: &str| {
            word.parse().is_ok_and(has_address)
                || word.parse().is_ok_and(has_port)
                || entry.pod.as_ref().is_some_and(|pod| pod.contains(word))
                || entry.container.starts_with(word)
        };
        self.address.is_none_or(has_address)
            && self.port.is_none_or(has_port)
            && self.filter.as_deref().is_none_or(matches)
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
            let networks: Vec<Value> = networks.iter().map(Listed::to_json).collect();
            output::document(
                json!({ "networks": networks, "attachments": attachments, "unseen": survey.unseen() }),
            );
        } else if self.is_filtered() {
            print_entries(&entries, "No attachment matches.");
        } else {
            print_networks(&survey, &networks);
            print_entries(&entries, "No attachments.");
        }
        survey.report_unseen();
    }
}

/// A network that has a list, leases, or both.
struct Listed<'a> {
    name: &'a str,
    file: Option<String>,
    pool: Option<&'a Pool>,
}

fn networks(survey: &Survey) -> Vec<Listed<'_>> {
    let mut all: Vec<Listed> = Vec::new();
    for network in &survey.networks {
        if !all.iter().any(|listed| listed.name == &*network.list.name) {
            let pool = survey
                .pools
                .iter()
                .find(|pool| Some(&pool.directory) == network.store.as_ref());
            all.push(Listed {
                name: &network.list.name,
                file: Some(network.file.display().to_string()),
                pool,
            });
        }
    }
    for pool in survey
        .pools
        .iter()
        .filter(|pool| pool.used(None) != Some(0))
    {
        if !all.iter().any(|listed| {
            listed
                .pool
                .is_some_and(|known| known.directory == pool.directory)
        }) {
            all.push(Listed {
                name: &pool.network,
                file: None,
                pool: Some(pool),
            });
        }
    }
    all
}

impl Listed<'_> {
    fn sets(&self) -> impl Iterator<Item = (&RangeSet, Option<usize>)> {
        self.pool
            .into_iter()
            .flat_map(|pool| pool.sets.iter().map(|set| (set, pool.used(Some(set)))))
    }

    fn leases(&self) -> Option<usize> {
        self.pool?.used(None)
    }

    fn to_json(&self) -> Value {
        let ranges = self.sets().map(|(set, used)| {
            let subnets: Vec<_> = set.0.iter().map(|range| range.subnet).collect();
            let capacity = u64::try_from(set.capacity()).unwrap_or(u64::MAX);
            json!({ "range": set.to_string(), "subnets": subnets, "used": used, "capacity": capacity })
        });
        json!({
            "name": self.name,
            "list": self.file,
            "store": self.pool.map(|pool| pool.directory.to_string_lossy()),
            "leases": self.leases(),
            "ranges": ranges.collect::<Value>(),
        })
    }
}

fn print_networks(survey: &Survey, networks: &[Listed]) {
    if networks.is_empty() {
        return say(format_args!(
            "No lists in {}.",
            listed(survey.directories.iter().map(|it| it.display()))
        ));
    }
    let mut table = Table::new(["NETWORK", "RANGE", "USED", "LIST"]);
    for network in networks {
        let mut row = |range, used| {
            table.row(
                [
                    network.name.into(),
                    range,
                    used,
                    network.file.clone().unwrap_or_default(),
                ],
                None,
            )
        };
        for (set, used) in network.sets() {
            row(
                listed(set.0.iter().map(cleat_ipam::Range::brief)),
                used.map(|used| usage(used, set.capacity()))
                    .unwrap_or_default(),
            );
        }
        if network.sets().next().is_none() {
            row(
                String::new(),
                network
                    .leases()
                    .map(|count| count.to_string())
                    .unwrap_or_default(),
            );
        }
    }
    table.print();
    say("");
}

fn usage(used: usize, capacity: u128) -> String {
    let percent = (100 * used as u128).checked_div(capacity).unwrap_or(100);
    match u32::try_from(capacity) {
        Ok(capacity) => format!("{used} of {capacity} ({percent}%)"),
        Err(_) => format!("{used} of {:.1e}", capacity as f64),
    }
}

fn print_entries(entries: &[&Entry], none: &str) {
    if entries.is_empty() {
        return say(none);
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
        let (life, ports) = (entry.life(), entry.ports());
        let (word, reason) = state(life);
        let cells = [
            entry.pod.clone().unwrap_or_default(),
            format!("{:.12}", entry.container),
            entry.network.clone(),
            listed(entry.addresses()),
            entry
                .link
                .as_ref()
                .map(|link| link.name.clone())
                .unwrap_or_default(),
            listed(
                ports
                    .iter()
                    .map(|mapping| format!("{mapping}->{}", mapping.container_port)),
            ),
            entry.age().map(age).unwrap_or_default(),
            reason.map_or(word.into(), |reason| format!("{word}: {reason}")),
        ];
        table.row(
            cells,
            (life != Life::Alive).then_some(if life.is_dead() {
                Style::Red
            } else {
                Style::Yellow
            }),
        );
    }
    table.print();
}

fn age(seconds: u64) -> String {
    let units = [(86_400, 'd'), (3_600, 'h'), (60, 'm')];
    let (length, unit) = units
        .into_iter()
        .find(|(length, _)| seconds >= 2 * length)
        .unwrap_or((1, 's'));
    format!("{}{unit}", seconds / length)
}
