//! The host-local allocator and its store.

mod allocation;
mod allocator;
mod store;
