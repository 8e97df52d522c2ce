//! What a backend implements.

use cleat_cni::Result;

use crate::node::Node;
use crate::record::Record;

/// Whether another attachment of the same container publishes one of a record's host ports.
#[derive(Clone, Copy, PartialEq)]
pub enum PortSharing {
    None,
    WithSibling,
}

/// Whether the kernel has the features that some rules need.
#[derive(Clone, Copy, PartialEq)]
pub enum Support {
    Supported,
    Unsupported,
}

/// A place that holds rules. Each acts only on the rules that a record assigns to it. Whoever
/// changes rules holds the rules lock.
pub trait RuleBackend {
    /// Makes the rules of a saved record, if the kernel supports them.
    fn add(&self, node: &Node, record: &Record, sharing: PortSharing) -> Result<Support>;

    /// Removes the rules of `going`. `staying` lists the rest of the same attachment's rules.
    fn remove(&self, node: &Node, going: &Record, staying: &Record) -> Result<()>;

    /// Names one of the record's rules that is not in place.
    fn missing(&self, node: &Node, record: &Record) -> Result<Option<String>>;

    /// Brings back the rules that the living pods have lost.
    fn restore(&self, node: &Node, living: &[Record]) -> Result<()>;
}
