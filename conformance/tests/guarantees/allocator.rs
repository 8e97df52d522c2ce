//! Calls host-local directly, as another suite's plugin does.

use cleat_conformance::{Call, Failure, Node, Pod};
use serde_json::json;

use crate::configs::{SMALL_DUAL, ipam};

/// host-local on the first `size` addresses of [`SMALL_DUAL`], in the store of `testnet`.
pub struct Allocator<'a> {
    node: &'a Node,
    size: usize,
}

impl<'a> Allocator<'a> {
    pub fn new(node: &'a Node, size: usize) -> Self {
        Self { node, size }
    }

    #[track_caller]
    pub fn add(&self, pod: &Pod) {
        if let Err(failure) = self.call("ADD", pod).run().outcome() {
            panic!("with CNI_NETNS={}: {failure}", pod.cni_netns);
        }
    }

    #[track_caller]
    pub fn del(&self, pod: &Pod) {
        self.call("DEL", pod).run().success();
    }

    /// Asserts that a further pod gets no address, because there is none.
    #[track_caller]
    pub fn assert_full(&self) {
        let reply = self.call("ADD", &self.node.pod("rival")).run();
        assert_range_is_full(&reply.outcome().unwrap_err());
    }

    fn call(&self, verb: &str, pod: &Pod) -> Call {
        let ipam = ipam(SMALL_DUAL, self.size);
        let config =
            json!({"cniVersion": "1.0.0", "name": "testnet", "type": "other", "ipam": ipam});
        let call = self
            .node
            .plugin("host-local")
            .request(verb, &config)
            .pod(pod);
        // A caller that names its own namespace has to say that it means it.
        call.env("CNI_NETNS_OVERRIDE", "1")
    }
}

/// Asserts that a call failed for want of a free address, and for no other reason.
#[track_caller]
pub fn assert_range_is_full(failure: &Failure) {
    assert!(
        failure.message.contains("no IP addresses available"),
        "{failure}"
    );
}
