//! The limits on input, on a bridge, and on the work of an ADD.

mod full_bridge;
mod input;
mod repeated_work;
mod system_calls;
