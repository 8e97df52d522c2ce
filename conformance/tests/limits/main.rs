//! The limits on input, on a bridge, and on the work of an ADD.

mod full_bridge;
mod input;
mod system_calls;
