//! nftables' rules, which are run here much as the kernel runs them.

mod listed;
mod machine;
mod sets;
mod sources;

pub(super) use listed::read;
