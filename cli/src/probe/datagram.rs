//! Sending a datagram and waiting for its reply.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

pub const TRIES: u32 = 3;
pub const EACH_TRY: Duration = Duration::from_secs(1);
/// Asks the kernel to choose a port.
pub const ANY_PORT: u16 = 0;
/// No datagram is larger than this.
const BUFFER_SIZE: usize = 65_536;

pub struct Reply {
    pub bytes: Vec<u8>,
    pub sender: SocketAddr,
}

/// The port on every address of the family that `like` belongs to.
pub fn wildcard(like: IpAddr, port: u16) -> SocketAddr {
    SocketAddr::new(cleat_cni::numbered_address(like, 0), port)
}

/// Sends a request a few times, until a datagram comes that `is_reply` accepts.
pub fn exchange(
    socket: &UdpSocket,
    to: SocketAddr,
    request: &[u8],
    is_reply: impl Fn(&[u8]) -> bool,
) -> io::Result<Option<Reply>> {
    let mut buffer = vec![0; BUFFER_SIZE];
    socket.set_read_timeout(Some(EACH_TRY))?;
    for _ in 0..TRIES {
        socket.send_to(request, to)?;
        let sent = Instant::now();
        while sent.elapsed() < EACH_TRY {
            let Ok((length, sender)) = socket.recv_from(&mut buffer) else {
                break;
            };
            let bytes = &buffer[..length];
            if is_reply(bytes) {
                return Ok(Some(Reply {
                    bytes: bytes.into(),
                    sender,
                }));
            }
        }
    }
    Ok(None)
}
