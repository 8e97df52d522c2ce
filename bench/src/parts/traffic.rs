//! What the rules cost a packet: new connections and bulk data, from outside through a host port.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::time::Duration;

use cleat_conformance::{Node, ip};
use socket2::SockRef;

use super::ports::MANY;
use crate::contender::Contender;
use crate::cost::{Cost, median};
use crate::report::{Comparison, Report, Target};
use crate::rig::{POD_PORT, Rig};

/// The contenders take turns, so that a change in the machine's speed meets them all.
const ROUNDS: usize = 61;
const CONNECTIONS: usize = 1000;
const BLOCK: usize = 64 * 1024;
const BLOCKS: usize = 2000;

/// Figures this close are equal: two identical nodes differ as much.
const EQUAL: Target = Target::AtLeast(0.95);

/// A pod that listens behind the last of its host ports.
struct Service<'a> {
    rig: Rig<'a>,
    listener: TcpListener,
    address: SocketAddr,
}

pub fn run(report: &mut Report, contenders: &[Contender], disk: &Path) {
    let mut services: Vec<_> = contenders
        .iter()
        .map(|contender| Service::new(contender, disk, 1))
        .collect();
    let throughputs = in_turns(&services, Service::gigabits_a_second);
    services.push(Service::new(&contenders[0], disk, MANY));
    let mut rates = in_turns(&services, Service::thousand_connections_a_second);
    let with_many = rates.pop().expect("the service just added");
    let title = "New connections a second, 10,000 mappings against 1";
    report.figure(title, with_many / rates[0], "×", EQUAL);
    let connections = Comparison::new("New connections a second", "k", rates);
    report.compare(
        contenders,
        Comparison {
            more_is_better: true,
            ..connections
        },
    );
    let throughput = Comparison::new("Throughput", "Gbit/s", throughputs);
    report.compare(
        contenders,
        Comparison {
            more_is_better: true,
            target: EQUAL,
            ..throughput
        },
    );
}

fn in_turns<'a>(
    services: &[Service<'a>],
    measure: fn(&Service<'a>) -> io::Result<f64>,
) -> Vec<f64> {
    let mut samples = vec![vec![]; services.len()];
    for round in 0..ROUNDS {
        // Nobody is always first.
        for turn in (0..services.len()).map(|turn| (turn + round) % services.len()) {
            let service = &services[turn];
            samples[turn].push(
                service
                    .rig
                    .outside
                    .enter(|| measure(service))
                    .expect("the host port works"),
            );
        }
    }
    samples.iter().map(|samples| median(samples)).collect()
}

impl<'a> Service<'a> {
    fn new(contender: &'a Contender, disk: &Path, ports: u16) -> Service<'a> {
        let rig = Rig::new(contender, disk);
        let mut job = rig.job(0, ports);
        rig.node.enter(|| job.add());
        rig.assert_attached(&job);
        let listener = job
            .pod
            .enter(|| TcpListener::bind(("0.0.0.0", POD_PORT)))
            .expect("a free port");
        Service {
            rig,
            listener,
            address: SocketAddr::new(ip(Node::V4), job.host_ports.end - 1),
        }
    }

    /// One thread holds both ends, which keeps the scheduler out of the figures.
    fn connect(&self) -> io::Result<(TcpStream, TcpStream)> {
        let client = TcpStream::connect(self.address)?;
        // A reset leaves no TIME_WAIT to use up the ports.
        SockRef::from(&client).set_linger(Some(Duration::ZERO))?;
        Ok((client, self.listener.accept()?.0))
    }

    fn thousand_connections_a_second(&self) -> io::Result<f64> {
        Ok(CONNECTIONS as f64 / repeat(CONNECTIONS, || self.connect().map(drop))?)
    }

    fn gigabits_a_second(&self) -> io::Result<f64> {
        let ((mut client, mut server), mut block) = (self.connect()?, vec![0; BLOCK]);
        client.set_nodelay(true)?;
        SockRef::from(&client).set_send_buffer_size(4 * BLOCK)?;
        let elapsed_ms = repeat(BLOCKS, || {
            client
                .write_all(&block)
                .and_then(|()| server.read_exact(&mut block))
        })?;
        Ok((BLOCKS * BLOCK * 8) as f64 / elapsed_ms / 1e6)
    }
}

/// Returns the milliseconds that it took.
fn repeat(times: usize, mut work: impl FnMut() -> io::Result<()>) -> io::Result<f64> {
    let mut outcome = Ok(());
    let cost = Cost::of(|| outcome = (0..times).try_for_each(|_| work()));
    outcome.map(|()| cost.wall_ms)
}
