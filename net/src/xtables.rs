//! Looking into legacy iptables without running it. The layouts are those of linux/netfilter_ipv4/ip_tables.h.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};

use crate::Family;
use crate::attr::Reader;
use crate::error::Doing;

const GET_INFO: libc::c_int = 64;
const GET_ENTRIES: libc::c_int = 65;
const NAME: usize = 32;
/// struct ipt_getinfo: the name, the valid hooks, five entry and five policy offsets, a count and a size.
const INFO: usize = NAME + 4 * 13;
const FORWARD_POLICY_OFFSET: usize = NAME + 4 * (1 + 5 + 2);
/// struct ipt_get_entries: the name and the size, then the aligned entries.
const ENTRIES: usize = (NAME + 4).next_multiple_of(align_of::<u64>());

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
        std::fs::read_to_string(listing)
            .unwrap_or_default()
            .lines()
            .any(|loaded| loaded == name)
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
        for _ in 0..20 {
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
        request.resize(NAME, 0);
        let info = ask(socket, family, GET_INFO, request.clone(), INFO)?;
        let size = Reader::after(INFO - 4, &info).u32().unwrap_or(0);
        request.extend(size.to_ne_bytes());
        let entries = ask(
            socket,
            family,
            GET_ENTRIES,
            request,
            ENTRIES + size as usize,
        )?;
        Ok(LegacyTable {
            family,
            info,
            entries,
        })
    }

    /// Whether these bytes occur anywhere: in a chain's name, a comment or an address.
    pub fn mentions(&self, bytes: &[u8]) -> bool {
        self.entries
            .windows(bytes.len().max(1))
            .any(|window| window == bytes)
    }

    pub fn forward_policy_drops(&self) -> bool {
        let verdict = || {
            let entry = ENTRIES + Reader::after(FORWARD_POLICY_OFFSET, &self.info).u32()? as usize;
            let target = u16::from_ne_bytes(
                Reader::after(entry + self.family.pick(88, 140), &self.entries).array()?,
            );
            Reader::after(entry + usize::from(target) + 32, &self.entries).i32()
        };
        verdict() == Some(-libc::NF_DROP - 1)
    }
}

#[expect(
    unsafe_code,
    reason = "nix has no wrapper for the iptables socket options"
)]
fn ask(
    socket: &OwnedFd,
    family: Family,
    option: libc::c_int,
    mut buffer: Vec<u8>,
    size: usize,
) -> nix::Result<Vec<u8>> {
    buffer.resize(size, 0);
    let (level, mut length) = (
        family.pick(libc::IPPROTO_IP, libc::IPPROTO_IPV6),
        size as libc::socklen_t,
    );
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
    Errno::result(status).map(|_| buffer)
}
