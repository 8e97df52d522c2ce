//! Reading the whole node for the operator's commands: its lists, lease stores and attachments.

mod attachments;
mod entry;
mod network;
mod places;
mod pool;

use std::cell::RefCell;
use std::path::PathBuf;

use cleat_cni::{Error, Result};
use cleat_net::rtnl::Link;
use cleat_plugins::Node;
use cleat_plugins::attachment::Record;

pub use entry::{Entry, Held, HostPort, state};
pub use network::{Network, Stage};
pub use places::{Chooser, Places};
pub use pool::Pool;

use crate::output;
use crate::runtime::List;

const LISTS: &str = "the lists";

pub struct Survey {
    pub node: Node,
    /// The directories in which lists were looked for.
    pub directories: Vec<PathBuf>,
    /// In the order in which runtimes try them.
    pub networks: Vec<Network>,
    /// Files that are no list, and why.
    pub rejected: Vec<(PathBuf, Error)>,
    pub pools: Vec<Pool>,
    pub links: Vec<Link>,
    pub entries: Vec<Entry>,
    unseen: RefCell<Vec<String>>,
}

impl Survey {
    /// Never fails: what cannot be read is noted in [`Survey::unseen`].
    pub fn take(places: &Places) -> Survey {
        let mut survey = Survey {
            node: Node::for_command(),
            directories: places.list_directories(),
            networks: Vec::new(),
            rejected: Vec::new(),
            pools: Vec::new(),
            links: Vec::new(),
            entries: Vec::new(),
            unseen: RefCell::default(),
        };
        survey.read_lists(places);
        let records = survey
            .look("which pods Cleat attached", Record::all(&survey.node))
            .unwrap_or_default();
        survey.read_links();
        survey.pools = Pool::all(&survey, &records);
        // Again, so that every lease's link is among them.
        survey.read_links();
        survey.entries = attachments::gather(&survey, records);
        survey
    }

    fn read_links(&mut self) {
        let links = self.node.rtnl().and_then(|rtnl| Ok(rtnl.links()?));
        self.links = self.look("the links", links).unwrap_or_default();
    }

    fn read_lists(&mut self, places: &Places) {
        for directory in self.directories.clone() {
            for file in self
                .look(LISTS, List::files(&directory))
                .unwrap_or_default()
            {
                match Network::load(&file, places) {
                    Ok(network) => self.networks.push(network),
                    Err(error) if error.code == cleat_cni::Code::IO => {
                        self.look(LISTS, Err(error)).unwrap_or_default()
                    }
                    Err(error) => self.rejected.push((file, error)),
                }
            }
        }
    }

    /// The value, or else a note that `subject` could not be seen.
    pub fn look<T>(&self, subject: &str, result: Result<T>) -> Option<T> {
        let note = |error: Error| {
            let (mut unseen, start) = (self.unseen.borrow_mut(), format!("{subject}: "));
            if !unseen.iter().any(|earlier| earlier.starts_with(&start)) {
                unseen.push(start + &error.message);
            }
        };
        result.map_err(note).ok()
    }

    pub fn unseen(&self) -> Vec<String> {
        self.unseen.borrow().clone()
    }

    pub fn saw_lists(&self) -> bool {
        !self
            .unseen
            .borrow()
            .iter()
            .any(|unseen| unseen.starts_with(LISTS))
    }

    /// Says on standard error what could not be seen. Returns whether all was.
    pub fn report_unseen(&self) -> bool {
        self.unseen()
            .iter()
            .for_each(|unseen| output::complain(format_args!("could not see {unseen}")));
        self.unseen().is_empty()
    }

    pub fn link(&self, name: &str) -> Option<&Link> {
        self.links.iter().find(|link| link.name == name)
    }

    pub fn link_at(&self, index: u32) -> Option<&Link> {
        self.links.iter().find(|link| link.index == index)
    }

    /// The tunnels that carry the network's pods to other nodes: flannel's, and any that leads into the cluster.
    pub fn overlays_of(&self, network: &Network) -> Result<Vec<&Link>> {
        let (routes, cluster) = (self.node.rtnl()?.routes()?, network.cluster());
        let leads_to_cluster = |link: &Link| {
            let mut own = routes
                .iter()
                .filter(|route| route.link == link.index && route.destination.prefix() > 0);
            own.any(|route| {
                cluster
                    .iter()
                    .any(|network| network.contains(route.destination.ip()))
            })
        };
        let carries = |link: &&Link| {
            (link.name.starts_with("flannel") && network.chooser == Chooser::FirstFile)
                || leads_to_cluster(link)
        };
        Ok(self
            .links
            .iter()
            .filter(|link| link.is_tunnel() && network.is_routed())
            .filter(carries)
            .collect())
    }

    /// The network's attachments that are not dead.
    pub fn pods_of(&self, network: &Network) -> impl Iterator<Item = &Entry> {
        self.entries
            .iter()
            .filter(|entry| entry.network == *network.list.name && !entry.life().is_dead())
    }

    /// The list that a runtime takes in place of this one.
    pub fn shadowing(&self, network: &Network) -> Option<&Network> {
        let beside = |other: &&Network| other.file.parent() == network.file.parent();
        let mut earlier = self
            .networks
            .iter()
            .take_while(|other| other.file != network.file)
            .filter(beside);
        let namesake = earlier
            .clone()
            .find(|other| other.list.name == network.list.name);
        // Pods that have joined since the first list was written show a caller that goes by name.
        let passed_over = |first: &&Network| {
            let joined_since = self
                .pods_of(network)
                .any(|pod| pod.created().is_some_and(|at| at >= first.written));
            let delegates = first
                .stages
                .iter()
                .any(|stage| stage.name.starts_with("multus"));
            let taken_first = first.chooser == Chooser::FirstFile || places::has_cri_runtime();
            network.chooser == Chooser::FirstFile && taken_first && !delegates && !joined_since
        };
        namesake.or(earlier.next().filter(passed_over))
    }

    /// The networks that have pods, or may get some.
    pub fn in_use(&self) -> impl Iterator<Item = &Network> {
        self.networks.iter().filter(|network| {
            let has_own_pods = |first: &Network| {
                first.list.name != network.list.name && self.pods_of(network).next().is_some()
            };
            self.shadowing(network).is_none_or(has_own_pods)
        })
    }

    /// The networks that new pods may join.
    pub fn in_effect(&self) -> impl Iterator<Item = &Network> {
        self.networks
            .iter()
            .filter(|network| self.shadowing(network).is_none())
    }
}
