//! A DHCP server whose replies the test writes, byte by byte.

use std::net::{Ipv4Addr, UdpSocket};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use cleat_conformance::lan::MASTER;
use socket2::SockRef;

use super::lan::Lan;

pub const DISCOVER: u8 = 1;
pub const OFFER: u8 = 2;
pub const REQUEST: u8 = 3;
pub const ACK: u8 = 5;
pub const NAK: u8 = 6;
pub const RELEASE: u8 = 7;
/// The last number of the one address that the server lends.
pub const HOST: u8 = 77;
const OPTIONS: usize = 240;

/// A client's message.
#[derive(Clone, Debug)]
pub struct Heard {
    pub bytes: Vec<u8>,
    server: Ipv4Addr,
}

impl Heard {
    pub fn option(&self, wanted: u8) -> Option<&[u8]> {
        let mut rest = &self.bytes[OPTIONS..];
        while let [code @ 1..=254, length, more @ ..] = rest {
            let (value, next) = more.split_at((*length).into());
            if *code == wanted {
                return Some(value);
            }
            rest = next;
        }
        None
    }

    pub fn kind(&self) -> u8 {
        self.option(53).unwrap()[0]
    }

    pub fn asks_for_broadcast(&self) -> bool {
        self.bytes[10] & 0x80 != 0
    }

    /// A reply with only its kind, the server's address and `options`.
    pub fn reply(&self, kind: u8, options: &[&[u8]]) -> Vec<u8> {
        let [a, b, c, d] = self.server.octets();
        let mut reply = self.bytes[..OPTIONS].to_vec();
        reply[0] = 2;
        reply[16..20].copy_from_slice(&[a, b, c, HOST]);
        reply.extend([53, 1, kind, 54, 4, a, b, c, d]);
        reply.extend(options.concat());
        reply
    }

    /// The offer or the ACK that is due, for a lease that is to be renewed after a second.
    pub fn grant(&self, seconds: u32) -> Vec<u8> {
        let kind = if self.kind() == DISCOVER { OFFER } else { ACK };
        let mask = [1, 4, 255, 255, 255, 0];
        let times = [51, 4].into_iter().chain(seconds.to_be_bytes());
        let times: Vec<u8> = times.chain([58, 4, 0, 0, 0, 1]).collect();
        self.reply(kind, &[&mask, &[3, 4], &self.server.octets(), &times])
    }
}

type Script = Box<dyn Fn(&Heard) -> Vec<Vec<u8>> + Send>;

struct State {
    script: Script,
    heard: Vec<Heard>,
}

/// It stops when it is dropped.
pub struct Scripted(Arc<Mutex<State>>);

impl Scripted {
    /// It begins by lending its address for an hour.
    pub fn start(lan: &Lan) -> Scripted {
        let socket = lan.router.enter(|| UdpSocket::bind("0.0.0.0:67")).unwrap();
        SockRef::from(&socket)
            .bind_device(Some(MASTER.as_bytes()))
            .unwrap();
        socket.set_broadcast(true).unwrap();
        socket
            .set_read_timeout(Some(Duration::from_millis(200)))
            .unwrap();
        let state = Arc::new(Mutex::new(State {
            script: Box::new(|heard| vec![heard.grant(3600)]),
            heard: vec![],
        }));
        let server = lan.address(1).parse().unwrap();
        let shared = Arc::downgrade(&state);
        thread::spawn(move || serve(&socket, server, &shared));
        Scripted(state)
    }

    /// From now on it replies so, and it forgets what it has heard.
    pub fn follow(&self, script: impl Fn(&Heard) -> Vec<Vec<u8>> + Send + 'static) {
        let mut state = self.0.lock().unwrap();
        state.script = Box::new(script);
        state.heard.clear();
    }

    pub fn heard(&self, kind: u8) -> Vec<Heard> {
        let mut heard = self.0.lock().unwrap().heard.clone();
        heard.retain(|heard| heard.kind() == kind);
        heard
    }
}

fn serve(socket: &UdpSocket, server: Ipv4Addr, state: &Weak<Mutex<State>>) {
    let mut buffer = [0; 1500];
    while let Some(state) = state.upgrade() {
        let Ok(length) = socket.recv(&mut buffer) else {
            continue;
        };
        let bytes = buffer[..length].to_vec();
        let heard = Heard { bytes, server };
        let mut state = state.lock().unwrap();
        if heard.kind() != RELEASE {
            for reply in (state.script)(&heard) {
                socket.send_to(&reply, (Ipv4Addr::BROADCAST, 68)).unwrap();
            }
        }
        state.heard.push(heard);
    }
}
