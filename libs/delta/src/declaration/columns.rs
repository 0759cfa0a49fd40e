//! Finding, walking and merging the fields of a schema that is JSON.

use deltasplit_common::{Error, Result, names};
use serde_json::Value as Json;

pub const PHYSICAL_NAME: &str = "delta.columnMapping.physicalName";
pub const MAPPING_ID: &str = "delta.columnMapping.id";

pub fn name_of(field: &Json) -> &str {
    field["name"].as_str().unwrap_or_default()
}

pub fn position(fields: &[Json], name: &str) -> Option<usize> {
    names::position(name, fields.iter().map(name_of))
}

pub fn find(fields: &[Json], name: &str) -> Result<usize> {
    position(fields, name).ok_or_else(|| {
        let hint = names::nearest(name, fields.iter().map(name_of))
            .map_or(String::new(), |near| format!("; did you mean {near}?"));
        Error::request(format_args!("there is no column {}{hint}", names::excerpt(name)))
    })
}

/// The fields of the struct that `path` leads to from the type `kind`.
pub fn fields_at<'a>(mut kind: &'a mut Json, path: &[String]) -> Result<&'a mut Vec<Json>> {
    let no_struct = || Error::request(format_args!("{} is no struct", names::excerpt(&path.join("."))));
    for step in path {
        kind = match (kind["type"].as_str().unwrap_or_default().to_owned().as_str(), step.to_lowercase().as_str()) {
            ("array", "element") => &mut kind["elementType"],
            ("map", side @ ("key" | "value")) => &mut kind[format!("{side}Type")],
            _ => {
                let fields = kind.get_mut("fields").and_then(Json::as_array_mut).ok_or_else(no_struct)?;
                let at = find(fields, step)?;
                &mut fields[at]["type"]
            }
        };
    }
    kind.get_mut("fields").and_then(Json::as_array_mut).ok_or_else(no_struct)
}

/// Visits the fields of each struct within the type `kind`, outer ones first.
pub fn for_each_struct(kind: &mut Json, visit: &mut dyn FnMut(&mut Vec<Json>) -> Result<()>) -> Result<()> {
    if let Some(fields) = kind.get_mut("fields").and_then(Json::as_array_mut) {
        visit(fields)?;
        return fields.iter_mut().try_for_each(|field| for_each_struct(&mut field["type"], visit));
    }
    let parts = kind.as_object_mut().into_iter().flatten().filter(|(key, _)| key.ends_with("Type"));
    parts.into_iter().try_for_each(|(_, part)| for_each_struct(part, visit))
}

/// Adds the fields that only the type `other` has to `kind`, at any depth.
pub fn merge(kind: &mut Json, other: &Json) {
    if let Some((fields, others)) = kind.get_mut("fields").and_then(Json::as_array_mut).zip(other["fields"].as_array())
    {
        for other in others {
            match position(fields, name_of(other)) {
                Some(at) => merge(&mut fields[at]["type"], &other["type"]),
                None => fields.push(other.clone()),
            }
        }
        return;
    }
    for key in ["elementType", "keyType", "valueType"] {
        kind.get_mut(key).into_iter().for_each(|part| merge(part, &other[key]));
    }
}
