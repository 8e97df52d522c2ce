//! The identity of this machine and of its current boot.

use std::fs;
use std::path::Path;

use cleat_cni::{IoContext, Result};
use serde::{Deserialize, Serialize};

use crate::digest;

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const MACHINE_ID: &str = "/etc/machine-id";
const DIGEST_DIGITS: usize = 12;

/// One boot of one machine. Both IDs are kept as digests, because a machine ID is confidential.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Boot {
    /// `None` on a machine that has no machine ID.
    pub machine: Option<String>,
    pub id: String,
}

impl Boot {
    pub fn current() -> Result<Boot> {
        let machine = machine_digest();
        let boot_id = fs::read_to_string(BOOT_ID).on("read", Path::new(BOOT_ID))?;
        Ok(Boot {
            machine,
            id: digest_of(&boot_id),
        })
    }
}

fn machine_digest() -> Option<String> {
    let machine_id = fs::read_to_string(MACHINE_ID).ok()?;
    match machine_id.trim() {
        "" | "uninitialized" => None,
        id => Some(digest_of(id)),
    }
}

fn digest_of(id: &str) -> String {
    digest::hex(&["cleat ", id.trim()], DIGEST_DIGITS)
}
