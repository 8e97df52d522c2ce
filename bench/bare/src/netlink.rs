//! A netlink socket, with no crate behind it.
#![expect(unsafe_code, reason = "std has neither netlink nor namespaces")]

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};

const AF_NETLINK: i32 = 16;
const SOCK_RAW: i32 = 3;
pub const NETLINK_ROUTE: i32 = 0;
pub const NETLINK_NETFILTER: i32 = 12;
const SOL_SOCKET: i32 = 1;
const SO_SNDBUFFORCE: i32 = 32;
/// A socket takes this much by default.
const USUAL_SEND_BUFFER: usize = 200_000;
const NLM_F_REQUEST: u16 = 0x1;
const ANY_KIND_OF_NAMESPACE: i32 = 0;
const HEADER_LENGTH: usize = 16;
/// `NLM_F_REQUEST`, `NLM_F_ACK` and `NLM_F_CREATE`.
const FLAGS: u16 = 0x1 | 0x4 | 0x400;

// SAFETY: these are the C library's signatures, and the safe ones take no pointer.
unsafe extern "C" {
    safe fn socket(domain: i32, kind: i32, protocol: i32) -> i32;
    safe fn setns(descriptor: i32, kind: i32) -> i32;
    fn setsockopt(descriptor: i32, level: i32, name: i32, value: &i32, size: u32) -> i32;
}

pub struct Socket(File);

impl Socket {
    pub fn open(protocol: i32) -> io::Result<Socket> {
        let descriptor = socket(AF_NETLINK, SOCK_RAW, protocol);
        if descriptor < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is open, and nothing else owns it.
        Ok(Socket(unsafe { File::from_raw_fd(descriptor) }))
    }

    /// The process stays in the namespace.
    pub fn open_in(namespace: &File) -> io::Result<Socket> {
        if setns(namespace.as_raw_fd(), ANY_KIND_OF_NAMESPACE) < 0 {
            return Err(io::Error::last_os_error());
        }
        Socket::open(NETLINK_ROUTE)
    }

    /// Waits for no answer. The benchmark checks the outcome with packets.
    pub fn send(&mut self, datagram: &[u8]) -> io::Result<()> {
        if datagram.len() > USUAL_SEND_BUFFER {
            let (socket, room) = (self.0.as_raw_fd(), datagram.len() as i32);
            // SAFETY: the size is that of the value.
            unsafe {
                setsockopt(
                    socket,
                    SOL_SOCKET,
                    SO_SNDBUFFORCE,
                    &room,
                    size_of::<i32>() as u32,
                )
            };
        }
        self.0.write_all(datagram)
    }

    /// The answer is not read.
    pub fn ask(&mut self, kind: u16, payload: &[u8]) -> io::Result<()> {
        self.send(&message(kind, NLM_F_REQUEST, payload))
    }

    pub fn request(&mut self, kind: u16, payload: &[u8]) -> io::Result<()> {
        self.send(&message(kind, FLAGS, payload))?;
        let mut answer = [0; HEADER_LENGTH + size_of::<i32>()];
        self.0.read_exact(&mut answer)?;
        let [.., a, b, c, d] = answer;
        match i32::from_ne_bytes([a, b, c, d]) {
            0 => Ok(()),
            error => Err(io::Error::from_raw_os_error(-error)),
        }
    }
}

pub fn message(kind: u16, flags: u16, payload: &[u8]) -> Vec<u8> {
    let length = (HEADER_LENGTH + payload.len()) as u32;
    let mut message = length.to_ne_bytes().to_vec();
    message.extend(kind.to_ne_bytes());
    message.extend(flags.to_ne_bytes());
    message.resize(HEADER_LENGTH, 0);
    message.extend(payload);
    message
}

pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = (2 * size_of::<u16>() + value.len()) as u16;
    let mut bytes = [&length.to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}
