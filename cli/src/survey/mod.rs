//! Reading the whole node for the operator's commands: its lists, lease stores and attachments.

mod attachments;
mod cached;
mod cri;
mod entry;
mod host_port;
mod network;
mod places;
mod pool;
mod process;
mod runtime_config;
mod snapshot;
mod stage;
mod stores;
pub mod subjects;
mod take;
mod unlisted;

pub use entry::{Entry, Held, state};
pub use host_port::HostPort;
pub use network::Network;
pub use places::{Chooser, Places, USUAL_LISTS, USUAL_PLUGINS};
pub use pool::Pool;
pub use process::Process;
pub use snapshot::Survey;
pub use stage::Stage;
