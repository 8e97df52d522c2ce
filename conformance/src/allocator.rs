//! Calls host-local directly, as another suite's plugin does.

use serde_json::{Value, json};

use crate::call::Call;
use crate::configs::{SMALL_DUAL, ipam};
use crate::node::Node;
use crate::pod::Pod;
use crate::reply::Failure;

/// host-local on the store of `testnet`.
pub struct Allocator<'a> {
    node: &'a Node,
    ipam: Value,
}

impl<'a> Allocator<'a> {
    /// Gives out the first `size` addresses of [`SMALL_DUAL`].
    pub fn new(node: &'a Node, size: usize) -> Self {
        Self::of_subnets(node, SMALL_DUAL, size)
    }

    pub fn of_subnets(node: &'a Node, subnets: &str, size: usize) -> Self {
        let ipam = ipam(subnets, size);
        Self { node, ipam }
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

    pub fn status(&self) -> Result<(), Failure> {
        self.without_pod("STATUS", json!({}))
    }

    /// Sends GC with this as its `cni.dev/valid-attachments`.
    pub fn gc(&self, valid: &Value) -> Result<(), Failure> {
        self.without_pod("GC", json!({"cni.dev/valid-attachments": valid}))
    }

    /// `config` has the keys that this verb adds.
    fn without_pod(&self, verb: &str, mut config: Value) -> Result<(), Failure> {
        config["cniVersion"] = "1.1.0".into();
        config["name"] = "testnet".into();
        config["type"] = "other".into();
        config["ipam"] = self.ipam.clone();
        let call = self.node.plugin("host-local").request(verb, &config);
        call.run().outcome()?;
        Ok(())
    }

    fn call(&self, verb: &str, pod: &Pod) -> Call {
        let config =
            json!({"cniVersion": "1.0.0", "name": "testnet", "type": "other", "ipam": self.ipam});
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
