//! Reading a JSON value into a Rust type, as leniently as Go does.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{Deserialize, Deserializer, Error as _, IntoDeserializer, Visitor};
use serde_json::{Map, Value};

use crate::error::{Code, Error, Result};

/// How `serde_path_to_error` writes the path of the value itself.
const ROOT_PATH: &str = ".";

/// Reads a typed value. An error names the key's path. An optional key that holds `""` is absent.
pub fn typed<'a, T: Deserialize<'a>>(value: &'a Value) -> Result<T> {
    serde_path_to_error::deserialize(Lenient(value)).map_err(config_error)
}

fn config_error(error: serde_path_to_error::Error<serde_json::Error>) -> Error {
    let path = error.path().to_string();
    if path == ROOT_PATH {
        Error::new(Code::CONFIG, error.inner().to_string())
    } else {
        Error::config(&path, error.inner())
    }
}

/// A deserializer that matches field and variant names in any letter case, and skips nulls.
#[derive(Clone, Copy)]
struct Lenient<'a>(&'a Value);

impl<'a> IntoDeserializer<'a, serde_json::Error> for Lenient<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// An object's entries, without those that are null.
fn present_entries(map: &Map<String, Value>) -> impl Iterator<Item = (&str, Lenient<'_>)> {
    map.iter()
        .filter(|(_key, value)| !value.is_null())
        .map(|(key, value)| (key.as_str(), Lenient(value)))
}

/// The one of `names` that is `given` in some letter case.
fn own_spelling(names: &[&'static str], given: &str) -> Option<&'static str> {
    names
        .iter()
        .copied()
        .find(|name| name.eq_ignore_ascii_case(given))
}

/// The entries that a struct with these `fields` reads, each under the struct's own spelling.
fn known_entries<'a>(
    map: &'a Map<String, Value>,
    fields: &[&'static str],
) -> serde_json::Result<Vec<(&'a str, Lenient<'a>)>> {
    let mut entries: Vec<(&str, Lenient)> = Vec::new();
    for (key, value) in present_entries(map) {
        let Some(field) = own_spelling(fields, key) else {
            continue;
        };
        match entries.iter().find(|(name, _value)| *name == field) {
            None => entries.push((field, value)),
            Some((_name, earlier)) if earlier.0 == value.0 => {}
            Some(_) => {
                let problem = format!(
                    "{field} is given twice, in two letter cases with two values; remove one"
                );
                return Err(serde_json::Error::custom(problem));
            }
        }
    }
    Ok(entries)
}

impl<'a> Deserializer<'a> for Lenient<'a> {
    type Error = serde_json::Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> serde_json::Result<V::Value> {
        match self.0 {
            Value::Array(items) => {
                visitor.visit_seq(SeqDeserializer::new(items.iter().map(Lenient)))
            }
            Value::Object(map) => visitor.visit_map(MapDeserializer::new(present_entries(map))),
            scalar => scalar.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> serde_json::Result<V::Value> {
        if self.0.is_null() || self.0 == "" {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> serde_json::Result<V::Value> {
        let Some(map) = self.0.as_object() else {
            return Err(serde_json::Error::custom("expected an object, in { }"));
        };
        let entries = known_entries(map, fields)?;
        visitor.visit_map(MapDeserializer::new(entries.into_iter()))
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> serde_json::Result<V::Value> {
        if let Some(text) = self.0.as_str()
            && let Some(variant) = own_spelling(variants, text)
        {
            return visitor.visit_enum(variant.into_deserializer());
        }
        self.0.deserialize_enum(name, variants, visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> serde_json::Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        seq tuple tuple_struct map identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[derive(Debug, Default, PartialEq, serde::Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Sample {
        host_port: u16,
        name: Option<String>,
        inner: Vec<Sample>,
    }

    #[test]
    fn keys_match_in_any_case_and_null_is_absent() {
        let read: Sample =
            typed(&json!({"INNER": [{"HostPort": 80, "inner": null}], "name": "", "x": 1}))
                .unwrap();
        assert_eq!(
            read,
            Sample {
                inner: vec![Sample {
                    host_port: 80,
                    ..Sample::default()
                }],
                ..Sample::default()
            }
        );
    }

    #[test]
    fn an_error_names_the_path() {
        let error = typed::<Sample>(&json!({"inner": [{}, {"hostport": 70000}]})).unwrap_err();
        assert!(error.message.starts_with("inner[1].hostPort: "), "{error}");
    }

    #[test]
    fn two_spellings_with_two_values_are_refused() {
        assert!(typed::<Sample>(&json!({"hostPort": 1, "HostPort": 1})).is_ok());
        assert!(
            typed::<Sample>(&json!({"hostPort": 1, "HostPort": 2}))
                .unwrap_err()
                .message
                .contains("twice")
        );
    }
}
