//! Ends pods with no DEL, and waits until the kernel has destroyed their namespaces.

use std::path::Path;

use crate::host::Host;
use crate::kernel::UPLINK;
use crate::names::unique;
use crate::node::Node;
use crate::pod::Pod;
use crate::waiting::eventually;

impl Node {
    /// Like [`Pod::vanish`], but returns only when the pod's namespace and links are gone.
    pub fn kill(&self, pod: &Pod) {
        // The pod may have no link of its own, so one is added just to show when the namespace goes.
        let link = unique(UPLINK);
        self.run(&format!(
            "ip link add {link} type veth peer name {link} netns {}",
            pod.netns()
        ));
        pod.vanish();
        self.await_removal(&link);
    }
}

impl Host {
    /// Like [`Node::kill`], but the added link leads to this host. On the node, a veth with no
    /// address would put other calls in doubt.
    pub fn watch_killing(&self, pod: &Pod) {
        let link = unique(UPLINK);
        pod.run(&format!(
            "ip link add {link} type veth peer name {link} netns {}",
            self.netns()
        ));
        pod.vanish();
        self.await_removal(&link);
    }

    /// Waits until the host has no link of this name.
    pub fn await_removal(&self, link: &str) {
        let path = Path::new("/sys/class/net").join(link);
        self.with_files(|| eventually("the namespace is destroyed", || !path.exists()));
    }
}
