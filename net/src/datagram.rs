//! UDP over IPv4 in whole Ethernet frames. It needs no address or route on the link, and passes no
//! firewall of the sender's.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use etherparse::{
    ArpHardwareId, ArpOperation, ArpPacket, EtherType, LinkSlice, NetSlice, PacketBuilder,
    SlicedPacket, TransportSlice,
};
use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{self, LinkAddr, MsgFlags, SockaddrLike};
use socket2::{Domain, SockFilter, Socket, Type};

use crate::error::Doing;
use crate::rtnl::Link;

pub const BROADCAST_MAC: [u8; 6] = [0xff; 6];
/// The offset of a frame's type, which follows its two MACs.
const FRAME_TYPE: usize = 12;
const TIME_TO_LIVE: u8 = 64;
/// Enough for a jumbo frame.
const LONGEST_FRAME: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Endpoint {
    pub mac: [u8; 6],
    pub ip: Ipv4Addr,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Datagram {
    pub from: Endpoint,
    pub to: Endpoint,
    pub payload: Vec<u8>,
}

impl Datagram {
    /// The checksums are not compared. A sender on the same machine leaves them to a card that the
    /// frame never passes.
    pub fn parse(frame: &[u8]) -> Option<Datagram> {
        let SlicedPacket {
            link: Some(LinkSlice::Ethernet2(ethernet)),
            net: Some(NetSlice::Ipv4(ip)),
            transport: Some(TransportSlice::Udp(udp)),
            ..
        } = SlicedPacket::from_ethernet(frame).ok()?
        else {
            return None;
        };
        Some(Datagram {
            from: Endpoint {
                mac: ethernet.source(),
                ip: ip.header().source_addr(),
                port: udp.source_port(),
            },
            to: Endpoint {
                mac: ethernet.destination(),
                ip: ip.header().destination_addr(),
                port: udp.destination_port(),
            },
            payload: udp.payload().into(),
        })
    }

    fn to_frame(&self) -> io::Result<Vec<u8>> {
        let Datagram { from, to, payload } = self;
        let mut frame = Vec::new();
        PacketBuilder::ethernet2(from.mac, to.mac)
            .ipv4(from.ip.octets(), to.ip.octets(), TIME_TO_LIVE)
            .udp(from.port, to.port)
            .write(&mut frame, payload)
            .map_err(io::Error::other)?;
        Ok(frame)
    }
}

/// A packet socket on one link. It keeps the link's namespace alive.
pub struct LinkSocket {
    socket: Socket,
    link_name: String,
}

impl LinkSocket {
    /// Opens a socket that receives what is sent to the UDP port. The link is one of the calling
    /// thread's namespace.
    pub fn open(link: &Link, port: u16) -> io::Result<LinkSocket> {
        let open = || -> io::Result<Socket> {
            // With no protocol, the socket receives nothing until it is bound.
            let socket = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), None)?;
            socket.attach_filter(&only_udp_to(port))?;
            socket::bind(socket.as_raw_fd(), &every_frame_of(link)?)?;
            Ok(socket)
        };
        Ok(LinkSocket {
            socket: open().doing(format_args!("open a packet socket on {}", link.name))?,
            link_name: link.name.clone(),
        })
    }

    pub fn send(&self, datagram: &Datagram) -> io::Result<()> {
        self.send_frame(&datagram.to_frame()?)
    }

    /// Sends into a VLAN for which the namespace has no link.
    pub fn send_tagged(&self, datagram: &Datagram, vlan: u16) -> io::Result<()> {
        let mut frame = datagram.to_frame()?;
        let tag = [EtherType::VLAN_TAGGED_FRAME.0, vlan].map(u16::to_be_bytes);
        frame.splice(FRAME_TYPE..FRAME_TYPE, tag.concat());
        self.send_frame(&frame)
    }

    /// Tells the link's neighbours that `ip` is at `mac`, as RFC 5227 does.
    pub fn announce(&self, mac: [u8; 6], ip: Ipv4Addr) -> io::Result<()> {
        let ip = ip.octets();
        let arp = ArpPacket::new(
            ArpHardwareId::ETHERNET,
            EtherType::IPV4,
            ArpOperation::REQUEST,
            &mac,
            &ip,
            &[0; 6],
            &ip,
        );
        let mut frame = Vec::new();
        PacketBuilder::ethernet2(mac, BROADCAST_MAC)
            .arp(arp.map_err(io::Error::other)?)
            .write(&mut frame)
            .map_err(io::Error::other)?;
        self.send_frame(&frame)
    }

    fn send_frame(&self, frame: &[u8]) -> io::Result<()> {
        match socket::send(self.socket.as_raw_fd(), frame, MsgFlags::empty()) {
            // The link has no carrier yet, or its queue is full. The frame is lost, as any may be.
            Ok(_) | Err(Errno::ENOBUFS | Errno::EAGAIN) => Ok(()),
            Err(errno) => Err(errno).doing(format_args!("send on {}", self.link_name)),
        }
    }

    /// Waits for one frame. `None` means that none came in time, or that it held no datagram.
    pub fn receive(&self, limit: Duration) -> io::Result<Option<Datagram>> {
        let mut readable = [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)];
        // The timeout is in whole milliseconds, and must not be rounded down to none.
        let timeout = PollTimeout::try_from(limit + Duration::from_millis(1));
        let mut frame = [0; LONGEST_FRAME];
        let received = poll(&mut readable, timeout.unwrap_or(PollTimeout::MAX))
            .and_then(|_| socket::recv(self.socket.as_raw_fd(), &mut frame, MsgFlags::empty()));
        match received {
            Ok(length) => Ok(Datagram::parse(&frame[..length])),
            Err(Errno::EAGAIN | Errno::EINTR) => Ok(None),
            Err(errno) => Err(errno).doing(format_args!("receive on {}", self.link_name)),
        }
    }
}

/// A socket for all protocols sees a frame before a bridge or a VM's runtime takes it off the link.
#[expect(unsafe_code, reason = "nix has no constructor for a link's address")]
fn every_frame_of(link: &Link) -> io::Result<LinkAddr> {
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
        sll_ifindex: link.index.cast_signed(),
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    // SAFETY: the pointer is to a whole sockaddr_ll, which is copied.
    let address = unsafe { LinkAddr::from_raw((&raw const address).cast(), None) };
    address.ok_or_else(|| Errno::EINVAL.into())
}

/// A classic BPF program, which spares the socket the pod's own traffic.
fn only_udp_to(port: u16) -> [SockFilter; 9] {
    use libc::{
        BPF_ABS, BPF_B, BPF_H, BPF_IND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_LDX, BPF_MSH, BPF_RET,
    };
    const IP_HEADER: u32 = 14;
    const IP_PROTOCOL: u32 = IP_HEADER + 9;
    const DESTINATION_PORT: u32 = 2;

    let step = |code: u32, value: u32| SockFilter::new(code as u16, 0, 0, value);
    let skip_unless =
        |value: u32, steps| SockFilter::new((BPF_JMP | BPF_JEQ) as u16, 0, steps, value);
    [
        step(BPF_LD | BPF_H | BPF_ABS, FRAME_TYPE as u32),
        skip_unless(libc::ETH_P_IP as u32, 6),
        step(BPF_LD | BPF_B | BPF_ABS, IP_PROTOCOL),
        skip_unless(libc::IPPROTO_UDP as u32, 4),
        // This loads the IP header's length, which the next step adds to its offset.
        step(BPF_LDX | BPF_B | BPF_MSH, IP_HEADER),
        step(BPF_LD | BPF_H | BPF_IND, IP_HEADER + DESTINATION_PORT),
        skip_unless(port.into(), 1),
        step(BPF_RET, LONGEST_FRAME as u32),
        step(BPF_RET, 0),
    ]
}
