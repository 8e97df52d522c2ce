//! A pod, with the calls that attach and detach it.

use std::ops::RangeInclusive;

use cleat_conformance::Pod;

use crate::step::Step;

/// Its methods run programs from the calling thread, which must be on the node.
pub struct Job {
    pub pod: Pod,
    pub host_ports: RangeInclusive<u16>,
    pub add_steps: Vec<Step>,
    pub del_steps: Vec<Step>,
    /// The result of the last ADD, which DEL is given.
    pub result: Vec<u8>,
}

impl Job {
    pub fn add(&mut self) {
        let mut result = Vec::new();
        for step in &self.add_steps {
            result = step.run(&result);
        }
        self.result = result;
    }

    pub fn del(&self) {
        for step in &self.del_steps {
            step.run(&self.result);
        }
    }

    pub fn last_host_port(&self) -> u16 {
        *self.host_ports.end()
    }

    /// Adds and deletes the pod. Returns the peak resident size of the largest process, in bytes.
    pub fn peak_memory(&self) -> f64 {
        let mut peak_bytes = 0.0;
        let mut result = Vec::new();
        for step in self.add_steps.iter().chain(&self.del_steps) {
            let used = step.measure_memory(&result);
            peak_bytes = f64::max(peak_bytes, used.peak_bytes);
            if !used.stdout.is_empty() {
                result = used.stdout;
            }
        }
        peak_bytes
    }
}
