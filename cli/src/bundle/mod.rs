//! One archive with all that a bug report needs, and no credentials.

mod archive;
mod contents;
mod redaction;

pub use archive::write;
