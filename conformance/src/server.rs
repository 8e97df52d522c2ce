//! A server that answers each caller with its own name and the address that it saw.

use std::io::{self, ErrorKind, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use socket2::{SockAddr, Socket};

use crate::address::ip;
use crate::protocol::Protocol;

/// How long to wait for an answer that should come, even on a busy or emulated machine.
pub const PATIENCE: Duration = Duration::from_secs(10);

const BACKLOG: i32 = 128;

/// Who answered, and whom it took the caller for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    pub server: String,
    pub peer: IpAddr,
}

impl Answer {
    /// Reads a server's line, for a test that keeps a socket of its own.
    pub fn parse(line: &str) -> io::Result<Self> {
        let Some((server, peer)) = line.trim().rsplit_once(' ') else {
            return Err(ErrorKind::UnexpectedEof.into());
        };
        Ok(Self {
            server: server.into(),
            peer: ip(peer),
        })
    }
}

/// Answers on a thread of its own until it is dropped.
pub(crate) struct Server {
    socket: Socket,
    stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    /// `socket` is unbound, and of the namespace in which to serve.
    pub(crate) fn start(
        name: &str,
        socket: Socket,
        protocol: Protocol,
        address: SocketAddr,
    ) -> io::Result<Self> {
        socket.set_reuse_address(protocol == Protocol::Tcp)?;
        socket.bind(&address.into())?;
        if protocol == Protocol::Tcp {
            socket.listen(BACKLOG)?;
        }
        let stopped = Arc::new(AtomicBool::new(false));
        let thread = {
            let name = name.to_owned();
            let socket = socket.try_clone()?;
            let stopped = stopped.clone();
            thread::spawn(move || answer_until(&stopped, &socket, protocol, &name))
        };
        Ok(Self {
            socket,
            stopped,
            thread: Some(thread),
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        // This wakes the thread, although an unconnected UDP socket reports an error.
        let _ = self.socket.shutdown(Shutdown::Both);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn answer_until(stopped: &AtomicBool, socket: &Socket, protocol: Protocol, name: &str) {
    while !stopped.load(Ordering::SeqCst) {
        // An error here is a caller that gave up, and that caller reports it.
        let _ = match protocol {
            Protocol::Tcp => answer_connection(socket, name),
            Protocol::Udp => answer_datagram(socket, name),
        };
    }
}

fn answer_connection(listener: &Socket, name: &str) -> io::Result<()> {
    let (connection, peer) = listener.accept()?;
    let mut stream = TcpStream::from(connection);
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(answer_line(name, &peer)?.as_bytes())?;
    io::copy(&mut stream, &mut io::sink())?;
    Ok(())
}

fn answer_datagram(socket: &Socket, name: &str) -> io::Result<()> {
    // The question's text does not matter, so it gets no room. std's recv_from would panic on the
    // empty address that a shutdown gives.
    let (_, peer) = socket.recv_from(&mut [])?;
    socket.send_to(answer_line(name, &peer)?.as_bytes(), &peer)?;
    Ok(())
}

fn answer_line(name: &str, peer: &SockAddr) -> io::Result<String> {
    let peer = peer.as_socket().ok_or(ErrorKind::NotConnected)?;
    Ok(format!("{name} {}\n", peer.ip().to_canonical()))
}
