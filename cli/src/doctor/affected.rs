//! Phrases for the pods that a fault affects.

use crate::output::listed;
use crate::survey::{Entry, Network, Survey};

pub fn names<'a>(pods: impl IntoIterator<Item = &'a Entry>) -> String {
    listed(pods.into_iter().map(Entry::name))
}

pub fn new_pods(network: &Network) -> String {
    format!("every new pod on {}", network.list.name)
}

/// Names the network's running pods. If it has none, only new pods are affected.
pub fn all_pods(survey: &Survey, network: &Network) -> String {
    let running = names(survey.pods_of(network));
    if running.is_empty() {
        return new_pods(network);
    }
    format!("every pod on {}: {running}", network.list.name)
}
