//! Asking the machines on a link whether one of them has an address.
//!
//! The questions are those that a host asks before it takes an address: the ARP probe of RFC 5227,
//! and the neighbour solicitation of RFC 4862. They need no address of our own, and change no
//! neighbour's cache.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::ifaddrs::getifaddrs;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{self, AddressFamily, LinkAddr, MsgFlags, SockFlag, SockProtocol, SockType};

use crate::error::Doing;
use crate::rtnl::Link;

const QUESTIONS: usize = 3;
const UNTIL_ANSWER: Duration = Duration::from_millis(200);

const BROADCAST: [u8; 6] = [0xff; 6];
const ARP: [u8; 2] = [0x08, 0x06];
const IPV6: [u8; 2] = [0x86, 0xdd];
/// Ethernet, IPv4, the sizes of their addresses, and "request".
const ARP_REQUEST: [u8; 8] = [0, 1, 0x08, 0, 6, 4, 0, 1];
const IPV6_VERSION: [u8; 4] = [0x60, 0, 0, 0];
const ICMPV6: u8 = 58;
const HOP_LIMIT: u8 = 255;
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
const SOLICITED_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);

// Offsets in a frame.
const FRAME_TYPE: usize = 12;
const ARP_SENDER: usize = 28;
const IPV6_NEXT_HEADER: usize = 20;
const ICMPV6_TYPE: usize = 54;
const ICMPV6_TARGET: usize = 62;
/// Enough of a frame to hold all of these.
const FRAME_START: usize = 80;

/// Whether another machine on `link` answers for `ip`. Silence takes 0.6 s.
pub fn is_answered(link: &Link, ip: IpAddr) -> io::Result<bool> {
    probe(link, ip).doing(format_args!("ask who has {ip} on {}", link.name))
}

fn probe(link: &Link, ip: IpAddr) -> io::Result<bool> {
    let socket = open(link)?;
    let question = match ip {
        IpAddr::V4(ip) => arp_probe(link.mac, ip),
        IpAddr::V6(ip) => solicitation(link.mac, ip),
    };
    for _ in 0..QUESTIONS {
        match socket::send(socket.as_raw_fd(), &question, MsgFlags::empty()) {
            // A link that has just come up may have no carrier yet.
            Ok(_) | Err(Errno::ENOBUFS) => {}
            Err(errno) => return Err(errno.into()),
        }
        if await_answer(&socket, ip)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn open(link: &Link) -> io::Result<OwnedFd> {
    let address = address_of(link)?;
    let socket = socket::socket(
        AddressFamily::Packet,
        SockType::Raw,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::EthAll,
    )?;
    socket::bind(socket.as_raw_fd(), &address)?;
    Ok(socket)
}

/// nix has no other safe way to make the address of a link.
fn address_of(link: &Link) -> io::Result<LinkAddr> {
    for entry in getifaddrs()? {
        if let Some(address) = entry.address.as_ref().and_then(|any| any.as_link_addr())
            && address.ifindex() == link.index as usize
        {
            return Ok(*address);
        }
    }
    Err(Errno::ENODEV.into())
}

fn await_answer(socket: &OwnedFd, ip: IpAddr) -> io::Result<bool> {
    let deadline = Instant::now() + UNTIL_ANSWER;
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        let timeout = PollTimeout::try_from(left).unwrap_or(PollTimeout::ZERO);
        let mut readable = [PollFd::new(socket.as_fd(), PollFlags::POLLIN)];
        if poll(&mut readable, timeout)? == 0 {
            break;
        }
        let mut frame = [0; FRAME_START];
        socket::recv(socket.as_raw_fd(), &mut frame, MsgFlags::empty())?;
        if claims(&frame, ip) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether the frame's sender says that it has `ip`.
fn claims(frame: &[u8; FRAME_START], ip: IpAddr) -> bool {
    let has = |offset: usize, bytes: &[u8]| frame[offset..].starts_with(bytes);
    match ip {
        IpAddr::V4(ip) => has(FRAME_TYPE, &ARP) && has(ARP_SENDER, &ip.octets()),
        IpAddr::V6(ip) => {
            has(FRAME_TYPE, &IPV6)
                && has(IPV6_NEXT_HEADER, &[ICMPV6])
                && has(ICMPV6_TYPE, &[ADVERTISEMENT])
                && has(ICMPV6_TARGET, &ip.octets())
        }
    }
}

fn arp_probe(mac: [u8; 6], ip: Ipv4Addr) -> Vec<u8> {
    let mut frame = [&BROADCAST[..], &mac, &ARP, &ARP_REQUEST].concat();
    frame.extend(mac);
    frame.extend(Ipv4Addr::UNSPECIFIED.octets());
    // The target's MAC, which is what is asked for.
    frame.extend([0; 6]);
    frame.extend(ip.octets());
    frame
}

fn solicitation(mac: [u8; 6], ip: Ipv6Addr) -> Vec<u8> {
    let mut group = SOLICITED_NODES.octets();
    group[13..].copy_from_slice(&ip.octets()[13..]);
    let addresses = [Ipv6Addr::UNSPECIFIED.octets(), group].concat();

    // The type, the code, the checksum, four reserved bytes and the target.
    let mut message = vec![SOLICITATION, 0, 0, 0, 0, 0, 0, 0];
    message.extend(ip.octets());
    let length = (message.len() as u16).to_be_bytes();
    let summed = [&addresses[..], &length, &[0, ICMPV6], &message].concat();
    message[2..4].copy_from_slice(&checksum(&summed).to_be_bytes());

    let group_mac = [&[0x33, 0x33], &group[12..]].concat();
    let mut frame = [&group_mac[..], &mac, &IPV6, &IPV6_VERSION].concat();
    frame.extend(length);
    frame.extend([ICMPV6, HOP_LIMIT]);
    frame.extend(addresses);
    frame.extend(message);
    frame
}

/// The checksum of RFC 1071, over an even number of bytes.
fn checksum(bytes: &[u8]) -> u16 {
    let mut sum: u16 = 0;
    for pair in bytes.chunks_exact(2) {
        let (low, has_carry) = sum.overflowing_add(u16::from_be_bytes([pair[0], pair[1]]));
        sum = low + u16::from(has_carry);
    }
    !sum
}
