//! What was seen of the node at one moment, and the questions that commands ask about it.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use cleat_cni::{Error, Result};
use cleat_engine::Node;
use cleat_net::Family;
use cleat_net::rtnl::{Link, Route};

use super::cri::Cri;
use super::entry::Entry;
use super::network::Network;
use super::places::{Chooser, Places};
use super::pool::Pool;
use crate::firewall::Firewall;
use crate::output;

/// The subject under which an unreadable list, or directory of lists, is noted.
pub(super) const LISTS: &str = "the lists";

pub struct Survey {
    pub node: Node,
    pub(super) cri: Cri,
    /// The directories in which lists were looked for.
    pub directories: Vec<PathBuf>,
    /// In the order in which runtimes try them.
    pub networks: Vec<Network>,
    /// The networks of running pods that have no list on disk.
    pub unlisted: Vec<Network>,
    /// Files that are no list, and why.
    pub rejected: Vec<(PathBuf, Error)>,
    pub pools: Vec<Pool>,
    pub links: Vec<Link>,
    pub entries: Vec<Entry>,
    firewall: OnceCell<Result<Firewall>>,
    routes: OnceCell<Result<Vec<Route>>>,
    /// For each of `networks`, the index of the list that a runtime takes in its place.
    shadows: OnceCell<Vec<Option<usize>>>,
    /// What could not be read, each as `subject: reason`.
    unseen: RefCell<Vec<String>>,
    /// What was read, but could not be judged.
    unchecked: RefCell<Vec<String>>,
}

impl Survey {
    /// A survey that has read nothing yet.
    pub(super) fn empty(node: Node, places: &Places) -> Survey {
        let cri = Cri::find();
        Survey {
            node,
            directories: places.list_directories(&cri),
            cri,
            networks: Vec::new(),
            unlisted: Vec::new(),
            rejected: Vec::new(),
            pools: Vec::new(),
            links: Vec::new(),
            entries: Vec::new(),
            firewall: OnceCell::new(),
            routes: OnceCell::new(),
            shadows: OnceCell::new(),
            unseen: RefCell::default(),
            unchecked: RefCell::default(),
        }
    }

    /// Returns the value, or else notes that `subject` could not be seen.
    pub fn look<T>(&self, subject: &str, result: Result<T>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(error) => {
                self.note_unseen(subject, &error);
                None
            }
        }
    }

    /// Only the first error of each subject is kept.
    pub(super) fn note_unseen(&self, subject: &str, error: &Error) {
        let prefix = format!("{subject}: ");
        let mut unseen = self.unseen.borrow_mut();
        if !unseen.iter().any(|earlier| earlier.starts_with(&prefix)) {
            unseen.push(prefix + &error.message);
        }
    }

    pub fn unseen(&self) -> Vec<String> {
        self.unseen.borrow().clone()
    }

    /// This is no finding, and leaves the node healthy.
    pub fn note_unchecked(&self, what: String) {
        let mut unchecked = self.unchecked.borrow_mut();
        if !unchecked.contains(&what) {
            unchecked.push(what);
        }
    }

    pub fn unchecked(&self) -> Vec<String> {
        self.unchecked.borrow().clone()
    }

    /// All rules of the node. They are read when they are first asked for.
    pub fn firewall(&self) -> Result<&Firewall> {
        let read = self.firewall.get_or_init(|| Firewall::read(&self.node));
        read.as_ref().map_err(Error::clone)
    }

    /// The node's routes, which are read in the same way.
    pub fn routes(&self) -> Result<&[Route]> {
        let read = self.routes.get_or_init(|| Ok(self.node.rtnl()?.routes()?));
        read.as_deref().map_err(Error::clone)
    }

    pub fn all_networks(&self) -> impl Iterator<Item = &Network> {
        self.networks.iter().chain(&self.unlisted)
    }

    pub fn network_named(&self, name: &str) -> Option<&Network> {
        self.all_networks()
            .find(|network| *network.list.name == *name)
    }

    pub fn saw_lists(&self) -> bool {
        let unseen = self.unseen.borrow();
        !unseen.iter().any(|note| note.starts_with(LISTS))
    }

    /// Says on standard error what could not be seen. Returns whether everything was seen.
    pub fn report_unseen(&self) -> bool {
        let unseen = self.unseen();
        for note in &unseen {
            output::complain(format_args!("could not see {note}"));
        }
        unseen.is_empty()
    }

    /// Whether a link has come or gone since the survey was taken.
    pub fn has_missed_a_change(&self) -> bool {
        let now = self.node.rtnl().and_then(|rtnl| Ok(rtnl.links()?));
        let indices = |links: &[Link]| links.iter().map(|it| it.index).collect::<Vec<u32>>();
        now.is_ok_and(|now| indices(&now) != indices(&self.links))
    }

    pub fn link(&self, name: &str) -> Option<&Link> {
        self.links.iter().find(|link| link.name == name)
    }

    pub fn link_at(&self, index: u32) -> Option<&Link> {
        self.links.iter().find(|link| link.index == index)
    }

    /// The tunnels that carry the network's pods to other nodes: flannel's, and any that leads into the cluster.
    pub fn overlays_of(&self, network: &Network) -> Result<Vec<&Link>> {
        if !network.is_routed() {
            return Ok(Vec::new());
        }
        let cluster = network.cluster();
        let cluster_routes: Vec<_> = self
            .routes()?
            .iter()
            .filter(|route| route.destination.prefix() > 0)
            .filter(|route| {
                cluster
                    .iter()
                    .any(|subnet| subnet.contains(route.destination.ip()))
            })
            .collect();
        let mut overlays = Vec::new();
        for link in self.links.iter().filter(|link| link.is_tunnel()) {
            let is_flannels =
                link.name.starts_with("flannel") && network.chooser == Chooser::FirstFile;
            let leads_to_cluster = cluster_routes.iter().any(|route| route.link == link.index);
            if is_flannels || leads_to_cluster {
                overlays.push(link);
            }
        }
        Ok(overlays)
    }

    /// The network's attachments that are not dead.
    pub fn pods_of(&self, network: &Network) -> impl Iterator<Item = &Entry> {
        self.entries
            .iter()
            .filter(|entry| entry.network == *network.list.name && !entry.life().is_dead())
    }

    pub fn uses_family(&self, network: &Network, family: Family) -> bool {
        let mut ranges = network.ranges();
        let mut addresses = self.pods_of(network).flat_map(Entry::addresses);
        ranges.any(|range| Family::of(range.start) == family)
            || addresses.any(|ip| Family::of(ip) == family)
    }

    /// Each list on disk, with the one that a runtime takes in its place.
    pub fn lists_and_shadows(&self) -> impl Iterator<Item = (&Network, Option<&Network>)> {
        let shadows = self.shadows.get_or_init(|| self.find_shadows()).iter();
        let shadows = shadows.map(|index| self.networks.get((*index)?));
        self.networks.iter().zip(shadows)
    }

    fn find_shadows(&self) -> Vec<Option<usize>> {
        let mut first_in_directory: HashMap<Option<&Path>, usize> = HashMap::new();
        let mut first_with_name: HashMap<(Option<&Path>, &str), usize> = HashMap::new();
        let mut shadows = Vec::new();
        for (index, network) in self.networks.iter().enumerate() {
            let directory = network.file.parent();
            let first = *first_in_directory.entry(directory).or_insert(index);
            let name = (directory, &*network.list.name);
            let namesake = *first_with_name.entry(name).or_insert(index);
            if namesake != index {
                shadows.push(Some(namesake));
            } else if first != index && self.is_passed_over(network, &self.networks[first]) {
                shadows.push(Some(first));
            } else {
                shadows.push(None);
            }
        }
        shadows
    }

    /// Whether the runtime ignores `network` because `first` comes before it in the directory.
    fn is_passed_over(&self, network: &Network, first: &Network) -> bool {
        let runtime_takes_first = first.chooser == Chooser::FirstFile || self.cri.is_running;
        let first_delegates = first
            .stages
            .iter()
            .any(|stage| stage.name.starts_with("multus"));
        // If pods have joined since the first list was written, some caller asks for the network by name.
        let has_joined_since = |pod: &Entry| pod.created().is_some_and(|at| at >= first.written);
        network.chooser == Chooser::FirstFile
            && runtime_takes_first
            && !first_delegates
            && !self.pods_of(network).any(has_joined_since)
    }

    /// The networks that have pods, or may get some.
    pub fn in_use(&self) -> impl Iterator<Item = &Network> {
        self.lists_and_shadows()
            .filter(|(network, shadow)| self.is_in_use(network, *shadow))
            .map(|(network, _)| network)
            .chain(&self.unlisted)
    }

    fn is_in_use(&self, network: &Network, shadow: Option<&Network>) -> bool {
        let Some(taken) = shadow else {
            return true;
        };
        // Where two lists have one name, the pods count for the one that is taken.
        taken.list.name != network.list.name && self.pods_of(network).next().is_some()
    }

    /// The networks that new pods may join.
    pub fn in_effect(&self) -> impl Iterator<Item = &Network> {
        self.lists_in_effect().chain(&self.unlisted)
    }

    /// Those of them that have a list on disk.
    pub fn lists_in_effect(&self) -> impl Iterator<Item = &Network> {
        self.lists_and_shadows()
            .filter(|(_, shadow)| shadow.is_none())
            .map(|(network, _)| network)
    }
}
