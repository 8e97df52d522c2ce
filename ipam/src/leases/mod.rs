//! The lease store: one directory for each network, shared with the reference's host-local.
//!
//! | File | Holds | Module |
//! |---|---|---|
//! | `lock` | Nothing; both implementations `flock` it | `lock_file` |
//! | `<address>` | A lease, which names its holder | `lease` |
//! | `last_reserved_ip.<range set>` | The address given out last | `last_reserved` |
//! | `.cleat/<holder digest>.<slot>` | A lease's witness; only Cleat knows these | `witness_file` |
//!
//! The witness files double as an index from holders to leases. The index is complete as long as
//! nobody else has changed the directory, which its `seal` shows. Otherwise the next ADD reads
//! every lease and rebuilds the `index`.

mod holder;
mod index;
mod last_reserved;
mod lease;
mod lock_file;
mod seal;
mod store;
mod unleased;
pub(crate) mod witness_file;

pub use holder::Holder;
pub use last_reserved::last_reserved_addresses;
pub use lease::Lease;
pub use store::Store;
pub use witness_file::{WITNESS_DIRECTORY, WitnessFile};
