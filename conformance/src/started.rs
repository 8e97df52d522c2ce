//! A running pod, with the result of its ADD.

use std::fmt;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use crate::node::Node;
use crate::paths::STORE;
use crate::pod::Pod;
use crate::protocol::Protocol::Tcp;
use crate::reach::assert_reaches;
use crate::result::Added;

/// A pod whose ADD has passed. It has an address, and answers on TCP port 80.
#[derive(Clone)]
pub struct Started {
    pub pod: Pod,
    pub added: Added,
}

impl Started {
    pub fn serving(pod: Pod, added: Added) -> Self {
        // Many checks loop over the addresses, and would pass on none.
        assert!(!added.addresses().is_empty(), "no address in {added:?}");
        pod.stop_serving();
        pod.serve(Tcp, 80);
        Self { pod, added }
    }

    pub fn lease_files(&self) -> Vec<PathBuf> {
        let mut files = vec![];
        for address in self.added.addresses() {
            files.push(Path::new(STORE).join(address.to_string()));
        }
        files
    }

    /// Takes the addresses off eth0, as a runtime does that hands them to a virtual machine.
    pub fn become_a_vm(&self) {
        self.run("ip address flush dev eth0");
    }

    /// Asserts that the pod reaches the outside machine, through its gateway and its masquerade.
    #[track_caller]
    pub fn assert_gets_out(&self) {
        for address in self.added.addresses() {
            let outside = if address.is_ipv4() {
                Node::OUTSIDE_V4
            } else {
                Node::OUTSIDE_V6
            };
            assert_reaches(self, outside, 80, "outside");
        }
    }
}

impl Deref for Started {
    type Target = Pod;

    fn deref(&self) -> &Pod {
        &self.pod
    }
}

impl fmt::Debug for Started {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} at {:?}", self.container_id, self.added.cidrs())
    }
}
