//! The types of expressions' results. `Variant` stands for any JSON, and `Void` for null.

use deltasplit_common::schema::Type;

use crate::value::Value;
use crate::vector::any_scalar;

pub(super) fn type_of(value: &Value) -> Type {
    match value {
        Value::Null => Type::Void,
        Value::Long(_) => Type::Long,
        Value::Double(_) => Type::Double,
        Value::Text(_) => Type::String,
        Value::List(items) => Type::Array(Box::new(items.iter().map(type_of).fold(Type::Void, common_type))),
        _ => Type::Variant,
    }
}

pub(super) fn widened_type(mapped: &Type) -> Type {
    match mapped {
        Type::Boolean | Type::Decimal { precision: ..=18, scale: 0 } => Type::Long,
        Type::Decimal { .. } => Type::Double,
        Type::Array(element) => Type::Array(Box::new(widened_type(element))),
        other => other.clone(),
    }
}

pub(super) fn element_type(array: Type) -> Type {
    if let Type::Array(element) = array { *element } else { array }
}

pub(super) fn common_type(a: Type, b: Type) -> Type {
    match (a, b) {
        (Type::Void, only) | (only, Type::Void) => only,
        (a, b) if a == b => a,
        (Type::Long | Type::Double, Type::Long | Type::Double) => Type::Double,
        (Type::Array(a), Type::Array(b)) => Type::Array(Box::new(common_type(*a, *b))),
        (a, b) if a.is_primitive() && b.is_primitive() => Type::String,
        (a, b) if [&a, &b].iter().all(|kind| kind.is_primitive() || **kind == any_scalar()) => any_scalar(),
        _ => Type::Variant,
    }
}
