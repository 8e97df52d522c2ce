//! firewalld's zones, over the system D-Bus.

use std::io::{self, ErrorKind};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustbus::connection::ll_conn::force_finish_on_error;
use rustbus::connection::{Error as BusError, Timeout};
use rustbus::message_builder::MarshalledMessage;
use rustbus::{MessageBuilder, MessageType, RpcConn};
use rustbus_nix::sys::socket::UnixAddr;

const PATIENCE: Duration = Duration::from_secs(10);
const TIMEOUT: Timeout = Timeout::Duration(PATIENCE);
/// The errors by which the bus itself says that an answer did not come.
const NO_ANSWER: [&str; 3] = [
    "org.freedesktop.DBus.Error.NoReply",
    "org.freedesktop.DBus.Error.Timeout",
    "org.freedesktop.DBus.Error.TimedOut",
];

/// Where a D-Bus method is found.
struct Interface {
    service: &'static str,
    object: &'static str,
    name: &'static str,
}

const BUS: Interface = Interface {
    service: "org.freedesktop.DBus",
    object: "/org/freedesktop/DBus",
    name: "org.freedesktop.DBus",
};

const ZONES: Interface = Interface {
    service: "org.fedoraproject.FirewallD1",
    object: "/org/fedoraproject/FirewallD1",
    name: "org.fedoraproject.FirewallD1.zone",
};

/// A connection to a running firewalld.
pub struct Firewalld(RpcConn);

fn failed(error: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("firewalld: {error}"))
}

fn timed_out() -> io::Error {
    let problem = format!(
        "firewalld: no answer over D-Bus within {} s; try again, or restart what hangs",
        PATIENCE.as_secs()
    );
    io::Error::new(ErrorKind::TimedOut, problem)
}

fn bus_failed(error: BusError) -> io::Error {
    match error {
        BusError::TimedOut => timed_out(),
        other => failed(other),
    }
}

/// Connects on a thread, because rustbus waits for the bus's greeting without a timeout. If we give
/// up, the thread ends with the process.
fn connect_to(address: UnixAddr) -> io::Result<RpcConn> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let connected = RpcConn::connect_to_path(address, TIMEOUT);
        let _ = sender.send(connected.map_err(bus_failed));
    })?;
    match receiver.recv_timeout(PATIENCE) {
        Ok(connected) => connected,
        Err(_) => Err(timed_out()),
    }
}

fn system_bus_address() -> Option<UnixAddr> {
    let given = std::env::var("DBUS_SYSTEM_BUS_ADDRESS").unwrap_or_default();
    let Some(rest) = given.strip_prefix("unix:path=") else {
        return rustbus::get_system_bus_path().ok();
    };
    // More keys may follow a comma, and more addresses a semicolon.
    let path = rest.split([',', ';']).next()?;
    UnixAddr::new(path).ok()
}

impl Firewalld {
    /// `None` means that firewalld is not running, or that the bus is closed to this caller. A bus
    /// that does not answer says neither, and is an error.
    pub fn find() -> io::Result<Option<Firewalld>> {
        let Some(address) = system_bus_address() else {
            return Ok(None);
        };
        match Firewalld::ask_bus(address) {
            Err(error) if error.kind() != ErrorKind::TimedOut => Ok(None),
            answer => answer,
        }
    }

    fn ask_bus(address: UnixAddr) -> io::Result<Option<Firewalld>> {
        let mut firewalld = Firewalld(connect_to(address)?);
        let reply = firewalld.call(&BUS, "NameHasOwner", &[ZONES.service])?;
        let is_running: bool = reply.body.parser().get().map_err(failed)?;
        Ok(is_running.then_some(firewalld))
    }

    fn call(
        &mut self,
        interface: &Interface,
        method: &str,
        arguments: &[&str],
    ) -> io::Result<MarshalledMessage> {
        let mut message = MessageBuilder::new()
            .call(method)
            .with_interface(interface.name)
            .on(interface.object)
            .at(interface.service)
            .build();
        for argument in arguments {
            message.body.push_param(*argument).map_err(failed)?;
        }
        let sending = self.0.send_message(&mut message).map_err(failed)?;
        let serial = sending
            .write_all()
            .map_err(force_finish_on_error)
            .map_err(failed)?;
        let reply = self.0.wait_response(serial, TIMEOUT).map_err(bus_failed)?;
        let error_name = reply.dynheader.error_name.as_deref();
        if error_name.is_some_and(|name| NO_ANSWER.contains(&name)) {
            return Err(timed_out());
        }
        if matches!(reply.typ, MessageType::Error) {
            let reason = reply.body.parser().get::<&str>();
            return Err(failed(reason.unwrap_or("the call was refused")));
        }
        Ok(reply)
    }

    pub fn has_source(&mut self, zone: &str, source: &str) -> io::Result<bool> {
        let reply = self.call(&ZONES, "querySource", &[zone, source])?;
        reply.body.parser().get().map_err(failed)
    }

    /// Puts `source` in `zone`, unless it is there already.
    pub fn add_source(&mut self, zone: &str, source: &str) -> io::Result<()> {
        match self.has_source(zone, source) {
            Ok(true) => Ok(()),
            Err(error) if error.kind() == ErrorKind::TimedOut => Err(error),
            _ => {
                self.call(&ZONES, "addSource", &[zone, source])?;
                Ok(())
            }
        }
    }

    /// Takes `source` out of `zone`, if it is there.
    pub fn remove_source(&mut self, zone: &str, source: &str) -> io::Result<()> {
        match self.has_source(zone, source) {
            Ok(false) => Ok(()),
            Err(error) if error.kind() == ErrorKind::TimedOut => Err(error),
            // The zone is missing, so the source is not in it.
            Err(error) if error.to_string().contains("INVALID_ZONE") => Ok(()),
            _ => {
                self.call(&ZONES, "removeSource", &[zone, source])?;
                Ok(())
            }
        }
    }
}
