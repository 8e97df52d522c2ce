//! Following one pod's packet to one address, and its answer, from inside one pod to inside another.

mod inside;
mod lost_nat;
mod narration;
mod pods;
mod run;
mod services;

pub use narration::{Outcome, Report};
pub use run::{Question, run};
