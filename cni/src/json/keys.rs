//! The keys of an object, matched in any letter case.

use serde::Deserialize;
use serde_json::{Map, Value};

/// The value of `key`, unless it is null.
pub fn get<'a>(object: &'a Value, key: &str) -> Option<&'a Value> {
    get_nullable(object, key).filter(|value| !value.is_null())
}

/// The value of `key`, null included. The exact spelling wins over another letter case, but any
/// other value wins over null.
pub fn get_nullable<'a>(object: &'a Value, key: &str) -> Option<&'a Value> {
    let map = object.as_object()?;
    if let Some(value) = map.get(key)
        && !value.is_null()
    {
        return Some(value);
    }
    let mut null = None;
    for (name, value) in map {
        if !name.eq_ignore_ascii_case(key) {
            continue;
        }
        if !value.is_null() {
            return Some(value);
        }
        null = Some(value);
    }
    null
}

/// Sets `key`, in place of any other spelling of it.
pub fn set(object: &mut Map<String, Value>, key: &str, value: impl Into<Value>) {
    object.retain(|name, _| !name.eq_ignore_ascii_case(key));
    object.insert(key.into(), value.into());
}

/// The keys that a struct reads.
pub fn keys_of<'a, T: Deserialize<'a>>() -> Vec<&'static str> {
    serde_aux::serde_introspection::serde_introspect::<T>().to_vec()
}
