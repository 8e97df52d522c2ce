//! The MAC that a caller asks for. It can do so in three places.

use cleat_cni::{Call, Mac, Result};

#[derive(Clone, Copy)]
pub enum Source {
    /// `runtimeConfig.mac`.
    RuntimeConfig,
    /// `args.cni.mac`.
    Args,
    /// `MAC` in `CNI_ARGS`.
    Environment,
}

/// The MAC from the first of `sources` that has one. The reference's plugins differ in their order.
/// A bad value is an error even where an earlier source wins.
pub fn requested(call: &Call, sources: &[Source]) -> Result<Option<Mac>> {
    let mut chosen = None;
    for source in sources {
        let mac = match source {
            Source::RuntimeConfig => call.nested(&["runtimeConfig", "mac"])?,
            Source::Args => call.nested(&["args", "cni", "mac"])?,
            Source::Environment => call.env.args.list("MAC")?.pop(),
        };
        chosen = chosen.or(mac);
    }
    Ok(chosen)
}
