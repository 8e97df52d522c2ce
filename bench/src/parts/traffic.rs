//! What the rules cost a packet: new connections and bulk data, from outside through a host port.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};

use cleat_conformance::{Node, ip};
use socket2::SockRef;

use super::ports::MANY_PORTS;
use crate::contender::Contender;
use crate::cost::milliseconds_since;
use crate::report::{Better, Metric, Report, Target};
use crate::rig::{POD_PORT, Rig};
use crate::statistics::median;
use crate::turns::turn_order;
use crate::units::TIMES;

const ROUNDS: usize = 61;
const CONNECTIONS: usize = 1000;
const BLOCKS: usize = 2000;
const BLOCK_SIZE: usize = 64 * 1024;
/// One thread writes a block and then reads it, so the buffer must hold a whole block with ease.
const SEND_BUFFER_SIZE: usize = 4 * BLOCK_SIZE;
/// A gigabit a second is this many bits a millisecond.
const GIGABIT_PER_SECOND: f64 = 1e6;

/// Figures this close are equal: two identical nodes differ as much.
const EQUAL: Target = Target::AtLeast(0.95);

pub fn run(report: &mut Report, contenders: &[Contender], disk: &Path) {
    let mut services: Vec<Service> = contenders
        .iter()
        .map(|contender| Service::with_one_port(contender, disk))
        .collect();
    let throughputs = medians_in_turns(&services, Service::gigabits_a_second);

    // For new connections a second Cleat node joins in, whose pod has many host ports.
    let cleat = &contenders[0];
    services.push(Service::with_ports(cleat, disk, MANY_PORTS));
    let mut rates = medians_in_turns(&services, Service::thousand_connections_a_second);
    let rate_with_many = rates.pop().expect("the service just added");
    let rate_with_one = rates[0];
    let title = "New connections a second, 10,000 mappings against 1";
    report.figure(title, rate_with_many / rate_with_one, TIMES, EQUAL);

    let connections = Metric {
        better: Better::Higher,
        ..Metric::new("New connections a second", "k")
    };
    report.compare(connections, rates);
    let throughput = Metric {
        better: Better::Higher,
        target: EQUAL,
        ..Metric::new("Throughput", "Gbit/s")
    };
    report.compare(throughput, throughputs);
}

/// Measures every service once in each round, and returns the median of each.
fn medians_in_turns<'a>(
    services: &[Service<'a>],
    measure: fn(&Service<'a>) -> io::Result<f64>,
) -> Vec<f64> {
    let mut samples = vec![Vec::new(); services.len()];
    for round in 0..ROUNDS {
        for index in turn_order(services.len(), round) {
            let service = &services[index];
            let sample = service.rig.outside.enter(|| measure(service));
            samples[index].push(sample.expect("the host port works"));
        }
    }
    samples.iter().map(|samples| median(samples)).collect()
}

/// A pod that listens behind the last of its host ports.
struct Service<'a> {
    rig: Rig<'a>,
    listener: TcpListener,
    address: SocketAddr,
}

/// One thread holds both ends, which keeps the scheduler out of the figures.
struct Connection {
    client: TcpStream,
    server: TcpStream,
}

impl<'a> Service<'a> {
    fn with_one_port(contender: &'a Contender, disk: &Path) -> Service<'a> {
        Service::with_ports(contender, disk, 1)
    }

    fn with_ports(contender: &'a Contender, disk: &Path, port_count: u16) -> Service<'a> {
        let rig = Rig::new(contender, disk);
        let mut job = rig.only_job(port_count);
        rig.node.enter(|| job.add());
        rig.assert_attached(&job);
        let listener = job
            .pod
            .enter(|| TcpListener::bind(("0.0.0.0", POD_PORT)))
            .expect("a free port");
        Service {
            rig,
            listener,
            address: SocketAddr::new(ip(Node::V4), job.last_host_port()),
        }
    }

    fn connect(&self) -> io::Result<Connection> {
        let client = TcpStream::connect(self.address)?;
        // The client closes with a reset, which leaves no TIME_WAIT to use up the ports.
        SockRef::from(&client).set_linger(Some(Duration::ZERO))?;
        let (server, _) = self.listener.accept()?;
        Ok(Connection { client, server })
    }

    fn thousand_connections_a_second(&self) -> io::Result<f64> {
        let started = Instant::now();
        for _ in 0..CONNECTIONS {
            self.connect()?;
        }
        // One connection a millisecond is a thousand a second.
        Ok(CONNECTIONS as f64 / milliseconds_since(started))
    }

    fn gigabits_a_second(&self) -> io::Result<f64> {
        let mut connection = self.connect()?;
        connection.client.set_nodelay(true)?;
        SockRef::from(&connection.client).set_send_buffer_size(SEND_BUFFER_SIZE)?;
        let mut block = vec![0; BLOCK_SIZE];
        let started = Instant::now();
        for _ in 0..BLOCKS {
            connection.client.write_all(&block)?;
            connection.server.read_exact(&mut block)?;
        }
        let elapsed_ms = milliseconds_since(started);
        let bits = (BLOCKS * BLOCK_SIZE) as f64 * f64::from(u8::BITS);
        Ok(bits / elapsed_ms / GIGABIT_PER_SECOND)
    }
}
