//! Exit codes other than 0 and 1.

/// The doctor or a trace could not examine the node.
pub const EXIT_INCOMPLETE: u8 = 2;
