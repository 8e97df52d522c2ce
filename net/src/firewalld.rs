//! firewalld's zones, over the system D-Bus.

use std::io;
use std::time::Duration;

use rustbus::connection::Timeout;
use rustbus::connection::ll_conn::force_finish_on_error;
use rustbus::message_builder::MarshalledMessage;
use rustbus::{MessageBuilder, MessageType, RpcConn};
use rustbus_nix::sys::socket::UnixAddr;

const TIMEOUT: Timeout = Timeout::Duration(Duration::from_secs(10));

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
    /// `None` means that firewalld is not running.
    pub fn connect() -> Option<Firewalld> {
        let connection = RpcConn::connect_to_path(system_bus_address()?, TIMEOUT).ok()?;
        let mut firewalld = Firewalld(connection);
        let reply = firewalld
            .call(&BUS, "NameHasOwner", &[ZONES.service])
            .ok()?;
        let is_running: bool = reply.body.parser().get().ok()?;
        if is_running { Some(firewalld) } else { None }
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
        let reply = self.0.wait_response(serial, TIMEOUT).map_err(failed)?;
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
        if let Ok(true) = self.has_source(zone, source) {
            return Ok(());
        }
        self.call(&ZONES, "addSource", &[zone, source])?;
        Ok(())
    }

    /// Takes `source` out of `zone`, if it is there.
    pub fn remove_source(&mut self, zone: &str, source: &str) -> io::Result<()> {
        match self.has_source(zone, source) {
            Ok(false) => Ok(()),
            // The zone is missing, so the source is not in it.
            Err(error) if error.to_string().contains("INVALID_ZONE") => Ok(()),
            _ => {
                self.call(&ZONES, "removeSource", &[zone, source])?;
                Ok(())
            }
        }
    }
}
