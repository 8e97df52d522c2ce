//! The messages that a pod sends to a DHCP server.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use cleat_cni::Attachment;
use cleat_net::datagram::{BROADCAST_MAC, Datagram, Endpoint};
use dhcproto::v4::{
    CLIENT_PORT, DhcpOption, Flags, HType, MAGIC, MIN_PACKET_SIZE, Message, MessageType, Opcode,
    SERVER_PORT, UnknownOption,
};
use dhcproto::{Decodable, Encodable};

use super::config::Options;
use super::lease::Server;

/// The bytes of a message before its options' magic number.
const HEADER_LENGTH: usize = 236;
const LONGEST_IDENTIFIER: usize = 255;
const LONGEST_REPLY: u16 = 1500;

#[derive(Clone, Copy)]
pub enum Question {
    /// Any address will do, unless one is named.
    Discover(Option<Ipv4Addr>),
    /// Takes up an offer.
    Request(Ipv4Addr, Server),
    Renew(Ipv4Addr, Server),
    Rebind(Ipv4Addr),
    /// This one gets no answer.
    Release(Ipv4Addr, Server),
}

/// Who asks.
pub struct Client<'a> {
    pub owner: &'a Attachment,
    pub mac: [u8; 6],
    pub options: &'a Options,
    /// Whether servers are to broadcast their replies.
    pub broadcast: bool,
}

impl Client<'_> {
    /// `waited` is the time since the transaction began. Standby servers answer once it is long.
    pub fn datagram(
        &self,
        question: Question,
        transaction: u32,
        waited: Duration,
    ) -> io::Result<Datagram> {
        let mut message = self.blank_message()?;
        message.set_xid(transaction);
        message.set_secs(u16::try_from(waited.as_secs()).unwrap_or(u16::MAX));
        for option in self.options_of(question) {
            message.opts_mut().insert(option);
        }

        let (own_ip, server) = match question {
            Question::Discover(_) | Question::Request(..) => (Ipv4Addr::UNSPECIFIED, None),
            Question::Rebind(ip) => (ip, None),
            Question::Renew(ip, server) | Question::Release(ip, server) => (ip, Some(server)),
        };
        message.set_ciaddr(own_ip);
        if self.broadcast && own_ip.is_unspecified() {
            message.set_flags(Flags::default().set_broadcast());
        }
        let mut payload = message.to_vec().map_err(io::Error::other)?;
        // Relays may drop a message that is shorter than BOOTP's.
        payload.resize(payload.len().max(MIN_PACKET_SIZE), 0);
        Ok(Datagram {
            from: Endpoint {
                mac: self.mac,
                ip: own_ip,
                port: CLIENT_PORT,
            },
            to: Endpoint {
                mac: server.map_or(BROADCAST_MAC, |server| server.mac),
                ip: server.map_or(Ipv4Addr::BROADCAST, |server| server.ip),
                port: SERVER_PORT,
            },
            payload,
        })
    }

    /// dhcproto's constructors start a random generator, which may need /dev/urandom and panics
    /// without it.
    fn blank_message(&self) -> io::Result<Message> {
        let zeros = [&[0; HEADER_LENGTH][..], &MAGIC].concat();
        let mut message = Message::from_bytes(&zeros).map_err(io::Error::other)?;
        message.set_opcode(Opcode::BootRequest);
        message.set_htype(HType::Eth);
        message.set_chaddr(&self.mac);
        Ok(message)
    }

    /// Of two options with one code, the later counts.
    fn options_of(&self, question: Question) -> Vec<DhcpOption> {
        let mut options = vec![DhcpOption::ClientIdentifier(self.identifier())];
        if !matches!(question, Question::Release(..)) {
            options.push(DhcpOption::MaxMessageSize(LONGEST_REPLY));
            for (code, value) in &self.options.provided {
                let option = UnknownOption::new((*code).into(), value.clone().into_bytes());
                options.push(DhcpOption::Unknown(option));
            }
            let requested = self.options.requested.iter().map(|code| (*code).into());
            options.push(DhcpOption::ParameterRequestList(requested.collect()));
        }
        let kind = match question {
            Question::Discover(wanted) => {
                options.extend(wanted.map(DhcpOption::RequestedIpAddress));
                MessageType::Discover
            }
            Question::Request(ip, server) => {
                options.push(DhcpOption::RequestedIpAddress(ip));
                options.push(DhcpOption::ServerIdentifier(server.ip));
                MessageType::Request
            }
            Question::Renew(..) | Question::Rebind(_) => MessageType::Request,
            Question::Release(_, server) => {
                options.push(DhcpOption::ServerIdentifier(server.ip));
                MessageType::Release
            }
        };
        options.push(DhcpOption::MessageType(kind));
        options
    }

    /// The reference's, so that a server's reservations still match.
    fn identifier(&self) -> Vec<u8> {
        let owner = self.owner;
        let text = format!("\0{}/{}/{}", owner.container, owner.network, owner.ifname);
        let mut identifier = text.into_bytes();
        identifier.truncate(LONGEST_IDENTIFIER);
        identifier
    }
}
