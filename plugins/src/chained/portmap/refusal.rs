//! The error for a host port that is taken, whether we or the reference published it.

use cleat_cni::Error;
use cleat_engine::record::Mapping;

pub fn port_is_held(mapping: &Mapping, holder: &str) -> Error {
    Error::conflict(format!(
        "host port {mapping} is held by {holder}; stop it or choose another port"
    ))
}
