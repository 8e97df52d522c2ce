//! Asking a question again and again until a server answers it.

use std::hash::{BuildHasher, RandomState};
use std::net::Ipv4Addr;
use std::time::Duration;

use cleat_cni::Result;
use cleat_ipam::lock::{self, Turn};
use cleat_net::datagram::LinkSocket;

use super::question::{Client, Question};
use super::reply::{Kind, Reply};
use super::time::{Backoff, Moment, Term};

/// A new link often loses its first frame, so the first resend comes early.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// How often a wait asks whether it is still wanted.
const TICK: Duration = Duration::from_millis(250);

pub fn random_number() -> u32 {
    RandomState::new().hash_one(()) as u32
}

/// One transaction, of one or more questions.
pub struct Exchange<'a> {
    socket: &'a LinkSocket,
    client: &'a Client<'a>,
    transaction: u32,
    began: Moment,
    /// If this turns false, the wait ends.
    pub is_wanted: &'a dyn Fn() -> bool,
    /// What was wrong with the last malformed reply.
    pub complaint: Option<&'static str>,
}

pub struct Answer {
    pub reply: Reply,
    /// The term that an ACK grants.
    pub term: Term,
}

impl<'a> Exchange<'a> {
    pub fn new(socket: &'a LinkSocket, client: &'a Client) -> Exchange<'a> {
        Exchange {
            socket,
            client,
            transaction: random_number(),
            began: Moment::now(),
            is_wanted: &|| true,
            complaint: None,
        }
    }

    /// `None` means that no answer came before the deadline.
    pub fn ask(&mut self, question: Question, deadline: Moment) -> Result<Option<Answer>> {
        let asked = Moment::now();
        let mut pauses = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
        let mut resend = asked;
        while !deadline.has_come() && (self.is_wanted)() {
            let now = Moment::now();
            if resend <= now {
                let waited = Duration::from_millis(now.0.saturating_sub(self.began.0));
                let datagram = self.client.datagram(question, self.transaction, waited)?;
                self.socket.send(&datagram)?;
                resend = now.plus(pauses.next_pause());
                // Those who wait for the attachment's lock are to go on waiting.
                lock::show_progress(Turn(now.0));
            }
            let until = resend.min(deadline).min(now.plus(TICK));
            if let Some(reply) = self.await_answer(question, until)? {
                let term = Term::granted(asked, reply.seconds);
                return Ok(Some(Answer { reply, term }));
            }
        }
        Ok(None)
    }

    fn await_answer(&mut self, question: Question, until: Moment) -> Result<Option<Reply>> {
        while !until.has_come() {
            let Some(datagram) = self.socket.receive(until.time_left())? else {
                continue;
            };
            match Reply::parse(&datagram) {
                Ok(reply) if reply.transaction == self.transaction && answers(&reply, question) => {
                    return Ok(Some(reply));
                }
                Ok(_) => {}
                Err(complaint) => self.complaint = Some(complaint),
            }
        }
        Ok(None)
    }
}

fn answers(reply: &Reply, question: Question) -> bool {
    let decides_on = |ip: Ipv4Addr| match reply.kind {
        Kind::Ack => reply.ip == ip,
        Kind::Nak => true,
        Kind::Offer => false,
    };
    match question {
        Question::Discover(wanted) => {
            reply.kind == Kind::Offer && wanted.is_none_or(|ip| ip == reply.ip)
        }
        // Every server hears this question, and only the chosen one may refuse.
        Question::Request(ip, server) => {
            decides_on(ip) && (reply.kind == Kind::Ack || reply.server.ip == server.ip)
        }
        Question::Renew(ip, _) | Question::Rebind(ip) => decides_on(ip),
        Question::Release(..) => false,
    }
}
