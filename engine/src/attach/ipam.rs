//! The IPAM that an interface plugin's config names.

use std::path::{Path, PathBuf};

use cleat_cni::{Call, Error, Result, json};
use cleat_ipam::{HostLocal, config};

use crate::plugin::{self, Delegate, Engine, Plugin, Role, TimedLeases};

pub enum Ipam {
    /// The config names none, so the pod gets no address.
    None,
    /// The engine allocates from these ranges itself.
    Ranges(HostLocal),
    /// Another plugin is called.
    Delegated {
        delegate: Delegate,
        /// Its lease store, if it is another build of the plugin whose stores we understand.
        store: Option<PathBuf>,
    },
}

fn keeps_a_lease_store(plugin: &Plugin) -> bool {
    matches!(plugin.role, Role::LeaseStore)
}

impl Ipam {
    pub fn read(engine: Engine, call: &Call) -> Result<Ipam> {
        if Ipam::name(call)?.is_none() {
            return Ok(Ipam::None);
        }
        match Ipam::delegate_of(engine, call)? {
            None => Ok(Ipam::Ranges(HostLocal::read(call)?)),
            Some(delegate) => Ok(Ipam::Delegated {
                delegate,
                store: Ipam::store_of(engine, call),
            }),
        }
    }

    /// The value of `ipam.type`.
    pub(crate) fn name(call: &Call) -> Result<Option<String>> {
        if json::get(&call.config, "ipam").is_some_and(|ipam| !ipam.is_object()) {
            return Err(Error::config("ipam", "expected an object, in { }"));
        }
        call.nested(&["ipam", "type"])
    }

    /// Fails if `ipam.type` names a plugin of the table that is no IPAM.
    pub fn check_type(engine: Engine, call: &Call) -> Result<()> {
        let Ok(Some(name)) = Ipam::name(call) else {
            return Ok(());
        };
        // Identifying may run the file, so the name is judged first.
        if let Some(named) = plugin::for_file_name(engine.plugins, &name)
            && let Err(error) = named.require_ipam()
            && plugin::identify(engine.plugins, &name, &call.env.path).is_some()
        {
            return Err(error);
        }
        Ok(())
    }

    /// The plugin to call. It is `None` in three cases: the config names no IPAM; it names the
    /// built-in lease store, from which the engine allocates itself; or the name cannot be read,
    /// which must not stop a DEL.
    pub(super) fn delegate_of(engine: Engine, call: &Call) -> Result<Option<Delegate>> {
        let Ok(Some(name)) = Ipam::name(call) else {
            return Ok(None);
        };
        Ipam::check_type(engine, call)?;
        match Delegate::find(engine, "ipam.type", &name, &call.env.path)? {
            Delegate::BuiltIn(plugin) if keeps_a_lease_store(plugin) => Ok(None),
            delegate => Ok(Some(delegate)),
        }
    }

    /// The directory of the IPAM's leases, if it keeps a store that we understand.
    pub(super) fn store_of(engine: Engine, call: &Call) -> Option<PathBuf> {
        let name = Ipam::name(call).ok()??;
        if !keeps_a_lease_store(plugin::for_file_name(engine.plugins, &name)?) {
            return None;
        }
        config::directory(call).ok()
    }

    pub fn is_none(&self) -> bool {
        matches!(self, Ipam::None)
    }

    pub fn store(&self) -> Option<&Path> {
        match self {
            Ipam::None => None,
            Ipam::Ranges(ranges) => Some(&ranges.directory),
            Ipam::Delegated { store, .. } => store.as_deref(),
        }
    }

    pub fn ranges(&self) -> Option<&HostLocal> {
        match self {
            Ipam::Ranges(ranges) => Some(ranges),
            Ipam::None | Ipam::Delegated { .. } => None,
        }
    }

    /// Present if the IPAM has timed leases, and runs in this process.
    pub fn timed_leases(&self) -> Option<&'static TimedLeases> {
        match self.delegate()? {
            Delegate::BuiltIn(plugin) => plugin.timed_leases(),
            Delegate::Program(_) => None,
        }
    }

    pub fn delegate(&self) -> Option<&Delegate> {
        match self {
            Ipam::Delegated { delegate, .. } => Some(delegate),
            Ipam::None | Ipam::Ranges(_) => None,
        }
    }
}
