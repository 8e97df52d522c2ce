//! firewalld's zones, over the system D-Bus.

use std::io;
use std::time::Duration;

use rustbus::connection::Timeout;
use rustbus::message_builder::MarshalledMessage;
use rustbus::{MessageBuilder, MessageType, RpcConn};

const SERVICE: &str = "org.fedoraproject.FirewallD1";
const BUS: &str = "org.freedesktop.DBus";
const TIMEOUT: Timeout = Timeout::Duration(Duration::from_secs(10));

pub struct Firewalld(RpcConn);

fn failed(error: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("firewalld: {error}"))
}

impl Firewalld {
    /// `None` means that firewalld is not running.
    pub fn connect() -> Option<Firewalld> {
        let given = std::env::var("DBUS_SYSTEM_BUS_ADDRESS").unwrap_or_default();
        let address = match given
            .strip_prefix("unix:path=")
            .and_then(|rest| rest.split([',', ';']).next())
        {
            Some(path) => rustbus_nix::sys::socket::UnixAddr::new(path).ok()?,
            None => rustbus::get_system_bus_path().ok()?,
        };
        let mut firewalld = Firewalld(RpcConn::connect_to_path(address, TIMEOUT).ok()?);
        let owned = firewalld
            .call(
                [BUS, "/org/freedesktop/DBus", BUS, "NameHasOwner"],
                &[SERVICE],
            )
            .ok()?;
        owned.body.parser().get::<bool>().ok()?.then_some(firewalld)
    }

    /// `method` is the service, the object, the interface and the member.
    fn call(&mut self, method: [&str; 4], arguments: &[&str]) -> io::Result<MarshalledMessage> {
        let [service, object, interface, member] = method;
        let mut message = MessageBuilder::new()
            .call(member)
            .with_interface(interface)
            .on(object)
            .at(service)
            .build();
        arguments
            .iter()
            .try_for_each(|argument| message.body.push_param(*argument))
            .map_err(failed)?;
        let sending = self.0.send_message(&mut message).map_err(failed)?;
        let serial = sending
            .write_all()
            .map_err(rustbus::connection::ll_conn::force_finish_on_error)
            .map_err(failed)?;
        let reply = self.0.wait_response(serial, TIMEOUT).map_err(failed)?;
        match reply.typ {
            MessageType::Error => Err(failed(
                reply
                    .body
                    .parser()
                    .get::<&str>()
                    .unwrap_or("the call was refused"),
            )),
            _ => Ok(reply),
        }
    }

    fn zone_call(
        &mut self,
        member: &str,
        zone: &str,
        source: &str,
    ) -> io::Result<MarshalledMessage> {
        self.call(
            [
                SERVICE,
                "/org/fedoraproject/FirewallD1",
                "org.fedoraproject.FirewallD1.zone",
                member,
            ],
            &[zone, source],
        )
    }

    pub fn has_source(&mut self, zone: &str, source: &str) -> io::Result<bool> {
        self.zone_call("querySource", zone, source)?
            .body
            .parser()
            .get()
            .map_err(failed)
    }

    /// Puts `source` in `zone`, unless it is there already.
    pub fn add_source(&mut self, zone: &str, source: &str) -> io::Result<()> {
        if let Ok(true) = self.has_source(zone, source) {
            return Ok(());
        }
        self.zone_call("addSource", zone, source)?;
        Ok(())
    }

    /// Takes `source` out of `zone`, if it is there.
    pub fn remove_source(&mut self, zone: &str, source: &str) -> io::Result<()> {
        match self.has_source(zone, source) {
            Ok(false) => Ok(()),
            // The zone is missing, so the source is not in it.
            Err(error) if error.to_string().contains("INVALID_ZONE") => Ok(()),
            _ => {
                self.zone_call("removeSource", zone, source)?;
                Ok(())
            }
        }
    }
}
