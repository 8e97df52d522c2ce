//! JSON read as Go reads it: keys match in any letter case, and null means absent.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{Deserialize, Deserializer, Error as _, IntoDeserializer, Visitor};
use serde_json::{Map, Value};

use crate::{Code, Error, Result};

pub const MAX_DEPTH: usize = 128;

/// Parses one JSON object.
pub fn parse(text: &str) -> Result<Value> {
    let undecodable = |problem: String| Error::new(Code::UNDECODABLE, problem);
    if too_deep(text) {
        return Err(undecodable(format!(
            "the JSON is nested more than {MAX_DEPTH} levels deep; flatten it"
        )));
    }
    let mut reader = serde_json::Deserializer::from_str(text);
    reader.disable_recursion_limit();
    let value = Value::deserialize(&mut reader)
        .and_then(|value| reader.end().map(|()| value))
        .map_err(|error| undecodable(format!("invalid JSON: {error}; correct the syntax there")))?;
    if !value.is_object() {
        return Err(undecodable(
            "the JSON is not an object; enclose its keys in { }".into(),
        ));
    }
    Ok(value)
}

fn too_deep(text: &str) -> bool {
    let (mut depth, mut in_string, mut escaped) = (0usize, false, false);
    text.bytes().any(|byte| {
        match (in_string, byte) {
            (true, _) if escaped => escaped = false,
            (true, b'\\') => escaped = true,
            (_, b'"') => in_string = !in_string,
            (false, b'[' | b'{') => depth += 1,
            (false, b']' | b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > MAX_DEPTH
    })
}

/// Reads a typed value. An error names the key's path. An optional key that holds `""` is absent.
pub fn typed<'a, T: Deserialize<'a>>(value: &'a Value) -> Result<T> {
    serde_path_to_error::deserialize(Lenient(value)).map_err(|error| {
        match error.path().to_string().as_str() {
            "." => Error::new(Code::CONFIG, error.inner().to_string()),
            path => Error::config(path, error.inner()),
        }
    })
}

/// The value of `key`, unless it is null.
pub fn get<'a>(object: &'a Value, key: &str) -> Option<&'a Value> {
    get_nullable(object, key).filter(|value| !value.is_null())
}

/// The value of `key`, null included. The exact spelling wins over another letter case.
pub fn get_nullable<'a>(object: &'a Value, key: &str) -> Option<&'a Value> {
    let map = object.as_object()?;
    let spellings = || {
        map.iter()
            .filter(|(name, _)| name.eq_ignore_ascii_case(key))
            .map(|(_, value)| value)
    };
    map.get(key)
        .into_iter()
        .chain(spellings())
        .find(|value| !value.is_null())
        .or_else(|| spellings().next())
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

#[derive(Clone, Copy)]
struct Lenient<'a>(&'a Value);

impl<'a> IntoDeserializer<'a, serde_json::Error> for Lenient<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

type Fields<'a> = Vec<(&'a str, Lenient<'a>)>;

/// The object's values under the spelling that `fields` gives them.
fn known_fields<'a>(
    map: &'a Map<String, Value>,
    fields: &[&'static str],
) -> serde_json::Result<Fields<'a>> {
    let mut found: Fields = Vec::new();
    for (key, value) in map.iter().filter(|(_, value)| !value.is_null()) {
        let Some(field) = fields.iter().find(|field| field.eq_ignore_ascii_case(key)) else {
            continue;
        };
        match found.iter().find(|(name, _)| name == field) {
            None => found.push((field, Lenient(value))),
            Some((_, earlier)) if earlier.0 == value => {}
            Some(_) => {
                let problem = format!(
                    "{field} is given twice, in two letter cases with two values; remove one"
                );
                return Err(serde_json::Error::custom(problem));
            }
        }
    }
    Ok(found)
}

impl<'a> Deserializer<'a> for Lenient<'a> {
    type Error = serde_json::Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> serde_json::Result<V::Value> {
        match self.0 {
            Value::Array(items) => {
                visitor.visit_seq(SeqDeserializer::new(items.iter().map(Lenient)))
            }
            Value::Object(map) => {
                let present = map.iter().filter(|(_, value)| !value.is_null());
                visitor.visit_map(MapDeserializer::new(
                    present.map(|(key, value)| (key.as_str(), Lenient(value))),
                ))
            }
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
        let map = self
            .0
            .as_object()
            .ok_or_else(|| serde_json::Error::custom("expected an object, in { }"))?;
        visitor.visit_map(MapDeserializer::new(known_fields(map, fields)?.into_iter()))
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> serde_json::Result<V::Value> {
        match self.0.as_str().and_then(|text| {
            variants
                .iter()
                .find(|variant| variant.eq_ignore_ascii_case(text))
        }) {
            Some(variant) => visitor.visit_enum((*variant).into_deserializer()),
            None => self.0.deserialize_enum(name, variants, visitor),
        }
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

    #[test]
    fn the_depth_limit_is_exact_and_ignores_strings() {
        let nested = |levels: usize| {
            format!(
                r#"{{"s":"\"[[[","a":{}{}}}"#,
                "[".repeat(levels - 1),
                "]".repeat(levels - 1)
            )
        };
        assert!(parse(&nested(128)).is_ok());
        assert_eq!(parse(&nested(129)).unwrap_err().code, Code::UNDECODABLE);
    }
}
