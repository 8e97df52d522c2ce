//! Looking into legacy iptables without running it. The layouts are those of linux/netfilter_ipv4/ip_tables.h.

use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};

use crate::attr::Reader;
use crate::error::Doing;
use crate::family::Family;

const IPT_SO_GET_INFO: libc::c_int = 64;
const IPT_SO_GET_ENTRIES: libc::c_int = 65;
const NAME_LENGTH: usize = 32;
const WORD: usize = size_of::<u32>();
const HOOK_COUNT: usize = 5;
const FORWARD_HOOK: usize = 2;

// struct ipt_getinfo: the name, the valid hooks, an entry offset and a policy offset for each hook, the
// number of entries and their size.
const INFO_VALID_HOOKS: usize = NAME_LENGTH;
const INFO_STARTS: usize = INFO_VALID_HOOKS + WORD;
const INFO_POLICIES: usize = INFO_STARTS + HOOK_COUNT * WORD;
const INFO_FORWARD_POLICY: usize = INFO_POLICIES + FORWARD_HOOK * WORD;
const INFO_ENTRIES_SIZE: usize = INFO_POLICIES + HOOK_COUNT * WORD + WORD;
const INFO_LENGTH: usize = INFO_ENTRIES_SIZE + WORD;

/// struct ipt_get_entries: the name and the size, then the aligned entries.
const FIRST_ENTRY: usize = (NAME_LENGTH + WORD).next_multiple_of(align_of::<u64>());
// Where struct ipt_entry and struct ip6t_entry hold the offset of their target.
const IPV4_TARGET_OFFSET: usize = 88;
const IPV6_TARGET_OFFSET: usize = 140;
const IPV4_ENTRY_LENGTH: usize = 112;
const IPV6_ENTRY_LENGTH: usize = 168;
const COUNTERS_LENGTH: usize = 16;
/// Where struct xt_standard_target holds its verdict.
const TARGET_VERDICT: usize = 32;
/// A standard target stores a verdict as a negative number.
const VERDICT_DROP: i32 = -libc::NF_DROP - 1;

const READ_ATTEMPTS: usize = 20;
const LISTING_BYTES: usize = 512;

/// One table as the kernel holds it.
pub(crate) struct LegacyTable {
    family: Family,
    info: Vec<u8>,
    entries: Vec<u8>,
}

impl LegacyTable {
    pub fn is_loaded(family: Family, name: &str) -> bool {
        let listing = family.pick(
            "/proc/thread-self/net/ip_tables_names",
            "/proc/thread-self/net/ip6_tables_names",
        );
        // Every ADD asks this, and one read holds all of the few names.
        let mut buffer = [0; LISTING_BYTES];
        let length = File::open(listing).and_then(|mut file| file.read(&mut buffer));
        let names = String::from_utf8_lossy(&buffer[..length.unwrap_or(0)]);
        names.lines().any(|loaded| loaded == name)
    }

    /// `None` means that the table is not loaded in this namespace. Asking for it would load it.
    pub fn read(family: Family, name: &str) -> io::Result<Option<LegacyTable>> {
        if !LegacyTable::is_loaded(family, name) {
            return Ok(None);
        }
        let domain = family.pick(AddressFamily::Inet, AddressFamily::Inet6);
        let socket = socket(domain, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
        let mut table = Err(Errno::EAGAIN);
        // EAGAIN says that the table changed size between the two requests.
        for _ in 0..READ_ATTEMPTS {
            table = LegacyTable::fetch(&socket, family, name);
            if !matches!(table, Err(Errno::EAGAIN)) {
                break;
            }
        }
        table
            .map(Some)
            .doing(format_args!("read the legacy iptables table {name}"))
    }

    fn fetch(socket: &OwnedFd, family: Family, name: &str) -> nix::Result<LegacyTable> {
        let mut request = name.as_bytes().to_vec();
        request.resize(NAME_LENGTH, 0);
        let info = get_option(
            socket,
            family,
            IPT_SO_GET_INFO,
            request.clone(),
            INFO_LENGTH,
        )?;
        let size = Reader::after(INFO_ENTRIES_SIZE, &info).u32().unwrap_or(0);
        request.extend(size.to_ne_bytes());
        let length = FIRST_ENTRY + size as usize;
        let entries = get_option(socket, family, IPT_SO_GET_ENTRIES, request, length)?;
        Ok(LegacyTable {
            family,
            info,
            entries,
        })
    }

    /// The table's entries, one after another.
    pub fn entries(&self) -> &[u8] {
        Reader::after(FIRST_ENTRY, &self.entries).0
    }

    /// The offset in [`LegacyTable::entries`] of a hook's chain, if the table has that hook.
    pub fn start_of_hook(&self, hook: usize) -> Option<usize> {
        let valid_hooks = Reader::after(INFO_VALID_HOOKS, &self.info).u32()?;
        if valid_hooks & (1 << hook) == 0 {
            return None;
        }
        let offset = Reader::after(INFO_STARTS + hook * WORD, &self.info).u32()?;
        Some(offset as usize)
    }

    /// Whether these bytes occur anywhere: in a chain's name, a comment or an address.
    pub fn mentions(&self, bytes: &[u8]) -> bool {
        self.entries
            .windows(bytes.len().max(1))
            .any(|window| window == bytes)
    }

    /// A number that changes with the rules, and not with their counters.
    pub fn digest(&self) -> u64 {
        let target_field = self.family.pick(IPV4_TARGET_OFFSET, IPV6_TARGET_OFFSET);
        let header_length = self.family.pick(IPV4_ENTRY_LENGTH, IPV6_ENTRY_LENGTH);
        let mut hasher = DefaultHasher::new();
        let mut rest = self.entries();
        // The entry's own length follows the offset of its target, and the counters end its header.
        while let Some(length) = Reader::after(target_field + size_of::<u16>(), rest).u16()
            && usize::from(length) >= header_length
            && let Some((entry, later)) = rest.split_at_checked(length.into())
        {
            hasher.write(&entry[..header_length - COUNTERS_LENGTH]);
            hasher.write(&entry[header_length..]);
            rest = later;
        }
        hasher.write(rest);
        hasher.finish()
    }

    pub fn forward_policy_drops(&self) -> bool {
        self.forward_policy() == Some(VERDICT_DROP)
    }

    fn forward_policy(&self) -> Option<i32> {
        let policy_offset = Reader::after(INFO_FORWARD_POLICY, &self.info).u32()?;
        let entry = FIRST_ENTRY + policy_offset as usize;
        let field = self.family.pick(IPV4_TARGET_OFFSET, IPV6_TARGET_OFFSET);
        let target_offset = Reader::after(entry + field, &self.entries).u16()?;
        let target = entry + usize::from(target_offset);
        Reader::after(target + TARGET_VERDICT, &self.entries).i32()
    }
}

/// Reads a socket option of `size` bytes. The kernel takes the request from `buffer`, and answers in it.
#[expect(
    unsafe_code,
    reason = "nix has no wrapper for the iptables socket options"
)]
fn get_option(
    socket: &OwnedFd,
    family: Family,
    option: libc::c_int,
    mut buffer: Vec<u8>,
    size: usize,
) -> nix::Result<Vec<u8>> {
    buffer.resize(size, 0);
    let level = family.pick(libc::IPPROTO_IP, libc::IPPROTO_IPV6);
    let mut length = size as libc::socklen_t;
    // SAFETY: the kernel reads and writes at most `length` bytes, which the buffer holds.
    let status = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            level,
            option,
            buffer.as_mut_ptr().cast(),
            &raw mut length,
        )
    };
    Errno::result(status)?;
    Ok(buffer)
}
