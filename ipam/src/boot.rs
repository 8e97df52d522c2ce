//! The identity of this machine and of its current boot.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use cleat_cni::{IoContext, Result};
use serde::{Deserialize, Serialize};

use crate::digest;

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const MACHINE_ID: &str = "/etc/machine-id";
const DIGEST_DIGITS: usize = 12;
/// Far more than the line that holds either ID.
const LONGEST_FILE: usize = 1024;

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
        let boot_id = read_id(BOOT_ID).on("read", Path::new(BOOT_ID))?;
        Ok(Boot {
            machine,
            id: digest_of(&boot_id),
        })
    }
}

/// Every call reads both IDs, so each takes only one `read`.
fn read_id(path: &str) -> io::Result<String> {
    let mut bytes = [0; LONGEST_FILE];
    let length = File::open(path)?.read(&mut bytes)?;
    String::from_utf8(bytes[..length].into()).map_err(io::Error::other)
}

fn machine_digest() -> Option<String> {
    let machine_id = read_id(MACHINE_ID).ok()?;
    match machine_id.trim() {
        "" | "uninitialized" => None,
        id => Some(digest_of(id)),
    }
}

fn digest_of(id: &str) -> String {
    digest::hex(&["cleat ", id.trim()], DIGEST_DIGITS)
}
