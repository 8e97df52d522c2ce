//! Follows an imagined packet across the node: over its links and bridges, through its routes, and past
//! the hooks of its firewall, in the kernel's order. Nothing is sent.

mod blind_spots;
mod bridging;
mod delivery;
mod map;
mod neighbours;
mod routing;
mod service;
mod station;
mod trip;
mod verdict;
mod way;

pub use blind_spots::note_blind_spots;
pub use map::Map;
pub use routing::{question_about, refusal_in_words};
pub use service::service_of;
pub use station::Station;
pub use trip::{across_the_node, there_and_back};
pub use verdict::Verdict;
pub use way::{Obstacle, Party, Stage, Step, Stop, Way, Ways};
