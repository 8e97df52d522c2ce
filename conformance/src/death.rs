//! Ends pods with no DEL, and waits until the kernel has destroyed their namespaces.

use std::path::Path;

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

    /// Waits until the node has no link of this name.
    pub fn await_removal(&self, link: &str) {
        let path = Path::new("/sys/class/net").join(link);
        self.enter(|| eventually("the namespace is destroyed", || !path.exists()));
    }
}
