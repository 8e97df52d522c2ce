//! The steps by which the node is read, in their order.

use cleat_cni::Code;
use cleat_engine::Node;
use cleat_engine::record::Record;

use super::network::Network;
use super::places::Places;
use super::snapshot::{LISTS, Survey};
use super::{attachments, stores, unlisted};
use crate::runtime::List;

impl Survey {
    /// Never fails: what cannot be read is noted in [`Survey::unseen`].
    pub fn take(places: &Places) -> Survey {
        let mut survey = Survey::empty(Node::for_command(), places);
        survey.read_lists(places);
        let records = survey
            .look("which pods Cleat attached", Record::all(&survey.node))
            .unwrap_or_default();
        survey.unlisted = unlisted::find(&survey, places, &records);
        survey.read_links();
        survey.pools = stores::read_all(&survey, &records);
        // The links are read again, so that every lease's link is among them.
        survey.read_links();
        survey.entries = attachments::gather(&survey, records);
        // The cache keeps the lists of pods that have died.
        let mut unlisted = std::mem::take(&mut survey.unlisted);
        unlisted.retain(|network| survey.pods_of(network).next().is_some());
        survey.unlisted = unlisted;
        survey
    }

    fn read_links(&mut self) {
        let links = self.node.rtnl().and_then(|rtnl| Ok(rtnl.links()?));
        self.links = self.look("the links", links).unwrap_or_default();
    }

    fn read_lists(&mut self, places: &Places) {
        for directory in &self.directories {
            let files = self.look(LISTS, List::files(directory));
            for file in files.unwrap_or_default() {
                match Network::load(&file, places, &self.cri) {
                    Ok(network) => self.networks.push(network),
                    Err(error) if error.code == Code::IO => self.note_unseen(LISTS, &error),
                    Err(error) => self.rejected.push((file, error)),
                }
            }
        }
    }
}
