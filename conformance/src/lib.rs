//! A test runtime for CNI plugins. It knows them only as files that it executes.
//!
//! ```no_run
//! use cleat_conformance::{Node, Protocol::Tcp, lists};
//!
//! let node = Node::boot();
//! let outside = node.outside();
//! let network = node.network(lists::bridged("10.1.0.0/24"));
//! let web = node.pod("web").publish(Tcp, 8080, 80);
//! network.add(&web).unwrap();
//! web.serve(Tcp, 80);
//! assert_eq!(outside.ask(Tcp, Node::V4, 8080).unwrap().server, "web");
//! network.del(&web).unwrap();
//! node.assert_clean();
//! ```

mod address;
pub mod allocator;
mod backend;
mod cache;
mod call;
pub mod cards;
mod commands;
pub mod configs;
mod death;
pub mod dhcp;
pub mod disk;
mod dns;
pub mod flannel;
pub mod guest;
mod host;
mod isolation;
mod kernel;
pub mod lan;
mod leftovers;
pub mod lists;
mod mounts;
mod names;
mod network;
mod node;
mod parallel;
pub mod paths;
mod pod;
mod protocol;
pub mod reach;
mod reply;
mod result;
pub mod router;
pub mod scene;
mod server;
pub mod started;
mod system_calls;
pub mod this_test;
pub mod tracer;
mod traffic;
pub mod trials;
pub mod vendor;
pub mod vm;
mod waiting;

pub use address::ip;
pub use backend::Backend;
pub use call::{Call, Running};
pub use host::Host;
pub use names::{file_names, unique};
pub use network::Network;
pub use node::Node;
pub use parallel::at_once;
pub use pod::Pod;
pub use protocol::Protocol;
pub use reply::{Failure, Reply};
pub use result::Added;
pub use server::{Answer, PATIENCE};
pub use waiting::eventually;
