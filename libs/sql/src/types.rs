//! Spark's types: their names, their Arrow layouts, and the type that two of them have in common in ANSI mode.

use std::fmt;

use arrow::datatypes::{DataType, Field};
use deltasplit_common::schema::{self, Type};
use deltasplit_common::{Error, Result, names};

pub const MAX_PRECISION: u8 = 38;
const MAX_TYPE_DEPTH: usize = 64;

/// A table's types, and the intervals that only expressions have.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Null,
    Boolean,
    Byte,
    Short,
    Int,
    Long,
    Float,
    Double,
    /// Precision and scale.
    Decimal(u8, u8),
    String,
    Binary,
    Date,
    Timestamp,
    TimestampNtz,
    /// From its largest unit to its smallest. It is held as months if those are years or months, else as microseconds.
    Interval(Unit, Unit),
    Variant,
    Array(Box<Kind>),
    Map(Box<Kind>, Box<Kind>),
    Struct(Vec<(String, Kind)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Unit {
    Year,
    Month,
    Day,
    Hour,
    Minute,
    Second,
}

impl Unit {
    pub const ALL: [Self; 6] = [Self::Year, Self::Month, Self::Day, Self::Hour, Self::Minute, Self::Second];

    pub fn from_name(name: &str) -> Option<Self> {
        let name = name.to_ascii_uppercase();
        Self::ALL.into_iter().find(|unit| unit.name() == name.strip_suffix('S').unwrap_or(&name))
    }

    pub fn name(self) -> &'static str {
        ["YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND"][self as usize]
    }

    pub fn is_in_months(self) -> bool {
        self <= Self::Month
    }

    /// In months or microseconds.
    pub fn length(self) -> i64 {
        [12, 1, 86_400_000_000, 3_600_000_000, 60_000_000, 1_000_000][self as usize]
    }
}

impl Kind {
    pub const DAY_TIME: Self = Self::Interval(Unit::Day, Unit::Second);
    pub const YEAR_MONTH: Self = Self::Interval(Unit::Year, Unit::Month);

    pub fn array(element: Self) -> Self {
        Self::Array(Box::new(element))
    }

    pub fn map(key: Self, value: Self) -> Self {
        Self::Map(Box::new(key), Box::new(value))
    }

    pub fn record(fields: &[(&str, &Self)]) -> Self {
        Self::Struct(fields.iter().map(|(name, kind)| (name.to_string(), (*kind).clone())).collect())
    }

    /// Nothing for a type that cannot be read.
    pub fn of_stored(stored: &Type) -> Option<Self> {
        Some(match stored {
            Type::Void => Self::Null,
            Type::Boolean => Self::Boolean,
            Type::Byte => Self::Byte,
            Type::Short => Self::Short,
            Type::Integer => Self::Int,
            Type::Long => Self::Long,
            Type::Float => Self::Float,
            Type::Double => Self::Double,
            Type::Decimal { precision, scale } => Self::Decimal(*precision, *scale),
            Type::String => Self::String,
            Type::Binary => Self::Binary,
            Type::Date => Self::Date,
            Type::Timestamp => Self::Timestamp,
            Type::TimestampNtz => Self::TimestampNtz,
            Type::Variant => Self::Variant,
            Type::Array(element) => Self::array(Self::of_stored(element)?),
            Type::Map(key, value) => Self::map(Self::of_stored(key)?, Self::of_stored(value)?),
            Type::Struct(fields) => Self::Struct(
                (fields.iter().map(|field| Some((field.name.clone(), Self::of_stored(&field.kind)?))))
                    .collect::<Option<_>>()?,
            ),
            Type::Unsupported(_) => return None,
        })
    }

    /// The table's type that holds its values. An interval is held as a number.
    pub fn stored(&self) -> Type {
        match self {
            Self::Null => Type::Void,
            Self::Boolean => Type::Boolean,
            Self::Byte => Type::Byte,
            Self::Short => Type::Short,
            Self::Int => Type::Integer,
            Self::Long | Self::Interval(..) => Type::Long,
            Self::Float => Type::Float,
            Self::Double => Type::Double,
            Self::Decimal(precision, scale) => Type::Decimal { precision: *precision, scale: *scale },
            Self::String => Type::String,
            Self::Binary => Type::Binary,
            Self::Date => Type::Date,
            Self::Timestamp => Type::Timestamp,
            Self::TimestampNtz => Type::TimestampNtz,
            Self::Variant => Type::Variant,
            Self::Array(element) => Type::Array(Box::new(element.stored())),
            Self::Map(key, value) => Type::Map(Box::new(key.stored()), Box::new(value.stored())),
            Self::Struct(fields) => {
                Type::Struct(fields.iter().map(|(name, kind)| schema::Field::new(name, kind.stored())).collect())
            }
        }
    }

    pub fn arrow(&self) -> DataType {
        self.stored().arrow_type()
    }

    pub fn field(&self, name: &str) -> Field {
        self.stored().arrow_field(name)
    }

    pub fn is_integral(&self) -> bool {
        matches!(self, Self::Byte | Self::Short | Self::Int | Self::Long)
    }

    pub fn is_float(&self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    pub fn is_numeric(&self) -> bool {
        self.is_integral() || self.is_float() || matches!(self, Self::Decimal(..))
    }

    pub fn is_time(&self) -> bool {
        matches!(self, Self::Date | Self::Timestamp | Self::TimestampNtz)
    }

    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Map(..) | Self::Struct(_))
    }

    /// Whether this type, or any within it, passes `test`.
    pub fn holds(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::Array(element) => element.holds(test),
                Self::Map(key, value) => key.holds(test) || value.holds(test),
                Self::Struct(fields) => fields.iter().any(|(_, kind)| kind.holds(test)),
                _ => false,
            }
    }

    /// For whatever compares, sorts or groups values.
    pub fn check_ordered(&self) -> Result<()> {
        match self.holds(&|kind| matches!(kind, Self::Map(..) | Self::Variant)) {
            true => Err(Error::request(format_args!("values of type {self} cannot be compared; use a part of them"))),
            false => Ok(()),
        }
    }

    /// The width of an integer.
    pub fn bits(&self) -> u32 {
        match self {
            Self::Byte => 8,
            Self::Short => 16,
            Self::Int | Self::Date => 32,
            Self::Interval(largest, _) if largest.is_in_months() => 32,
            _ => 64,
        }
    }

    pub fn holds_integer(&self, value: i128) -> bool {
        (-(1i128 << (self.bits() - 1))..1i128 << (self.bits() - 1)).contains(&value)
    }

    /// The precision and scale that hold every value of an exact number type.
    pub fn as_decimal(&self) -> Option<(u8, u8)> {
        Some(match self {
            Self::Byte => (3, 0),
            Self::Short => (5, 0),
            Self::Int => (10, 0),
            Self::Long => (20, 0),
            Self::Decimal(precision, scale) => (*precision, *scale),
            _ => return None,
        })
    }

    /// The type to which both are cast when they meet in a comparison, a `CASE` or a union.
    pub fn common(&self, other: &Self) -> Option<Self> {
        use Kind::*;
        Some(match (self, other) {
            (a, b) if a == b => a.clone(),
            (Null, kind) | (kind, Null) => kind.clone(),
            (a, b) if a.is_integral() && b.is_integral() => if a.bits() > b.bits() { a } else { b }.clone(),
            (a, b) if let Some(((p1, s1), (p2, s2))) = a.as_decimal().zip(b.as_decimal()) => {
                let whole = (p1 - s1).max(p2 - s2);
                let scale = s1.max(s2).min(MAX_PRECISION - whole);
                Decimal(whole + scale, scale)
            }
            (a, b) if a.is_numeric() && b.is_numeric() => Double,
            (Timestamp, kind) | (kind, Timestamp) if kind.is_time() => Timestamp,
            (a, b) if a.is_time() && b.is_time() => TimestampNtz,
            (Interval(a1, a2), Interval(b1, b2)) if a1.is_in_months() == b1.is_in_months() => {
                Interval(*a1.min(b1), *a2.max(b2))
            }
            (String, kind) | (kind, String) => match kind {
                _ if kind.is_integral() => Long,
                _ if kind.is_numeric() => Double,
                Boolean | Binary | Date | Timestamp | TimestampNtz => kind.clone(),
                _ => return None,
            },
            (Array(a), Array(b)) => Self::array(a.common(b)?),
            (Map(k1, v1), Map(k2, v2)) => Self::map(k1.common(k2)?, v1.common(v2)?),
            (Struct(a), Struct(b)) if a.len() == b.len() => {
                let field = |((name, a), (other, b)): (&(std::string::String, Self), &(std::string::String, Self))| {
                    Some((name.clone(), a.common(b).filter(|_| name.eq_ignore_ascii_case(other))?))
                };
                Struct(a.iter().zip(b).map(field).collect::<Option<_>>()?)
            }
            _ => return None,
        })
    }

    pub fn common_of<'a>(kinds: impl IntoIterator<Item = &'a Self>) -> Result<Self> {
        kinds.into_iter().try_fold(Self::Null, |common, kind| {
            (common.common(kind)).ok_or_else(|| {
                Error::request(format_args!("the types {common} and {kind} do not mix; CAST one of them"))
            })
        })
    }

    /// Reads a type as SQL spells it, or the list of a table's columns, `a INT, b STRING`, as a struct.
    pub fn parse(text: &str) -> Result<Self> {
        let whole = |read: fn(&mut TypeText) -> Option<Self>| {
            let mut rest = TypeText { text, depth: 0 };
            read(&mut rest).filter(|_| rest.text.trim().is_empty())
        };
        whole(|rest| rest.kind()).or_else(|| whole(|rest| rest.fields())).ok_or_else(|| {
            Error::request(format_args!(
                "{} is not a type that can be used; write one such as BIGINT, DECIMAL(10,2) or ARRAY<STRING>",
                names::excerpt(text)
            ))
        })
    }
}

struct TypeText<'a> {
    text: &'a str,
    depth: usize,
}

impl TypeText<'_> {
    fn word(&mut self) -> Option<String> {
        let text = self.text.trim_start();
        let (word, rest) = match text.strip_prefix('`') {
            Some(quoted) => quoted.split_once('`')?,
            None => text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len())),
        };
        self.text = rest;
        (!word.is_empty()).then(|| word.to_owned())
    }

    fn eat(&mut self, start: &str) -> Option<()> {
        let text = self.text.trim_start();
        text.get(..start.len()).filter(|found| found.eq_ignore_ascii_case(start))?;
        self.text = &text[start.len()..];
        Some(())
    }

    fn within(&mut self, open: &str, close: &str, read: impl FnOnce(&mut Self) -> Option<Kind>) -> Option<Kind> {
        self.depth += 1;
        self.eat(open).filter(|()| self.depth <= MAX_TYPE_DEPTH)?;
        let kind = read(self)?;
        self.depth -= 1;
        self.eat(close).map(|()| kind)
    }

    fn fields(&mut self) -> Option<Kind> {
        let mut fields = Vec::new();
        while fields.is_empty() || self.eat(",").is_some() {
            let name = self.word()?;
            self.eat(":");
            fields.push((name, self.kind()?));
        }
        Some(Kind::Struct(fields))
    }

    fn kind(&mut self) -> Option<Kind> {
        Some(match self.word()?.to_ascii_lowercase().as_str() {
            "void" => Kind::Null,
            "boolean" => Kind::Boolean,
            "tinyint" | "byte" => Kind::Byte,
            "smallint" | "short" => Kind::Short,
            "int" | "integer" => Kind::Int,
            "bigint" | "long" => Kind::Long,
            "float" | "real" => Kind::Float,
            "double" => {
                self.eat("precision");
                Kind::Double
            }
            "string" | "text" => Kind::String,
            // Spark casts to these as it does to a string, without cutting or padding.
            "char" | "varchar" | "character" if self.text.trim_start().starts_with('(') => {
                self.within("(", ")", |rest| rest.word().map(|_| Kind::String))?
            }
            "varchar" => Kind::String,
            "binary" => Kind::Binary,
            "date" => Kind::Date,
            "timestamp" | "timestamp_ltz" => Kind::Timestamp,
            "timestamp_ntz" => Kind::TimestampNtz,
            "variant" => Kind::Variant,
            "decimal" | "dec" | "numeric" if !self.text.trim_start().starts_with('(') => Kind::Decimal(10, 0),
            "decimal" | "dec" | "numeric" => self.within("(", ")", |rest| {
                let precision = rest.word()?.parse().ok()?;
                let scale = if rest.eat(",").is_some() { rest.word()?.parse().ok()? } else { 0 };
                ((1..=MAX_PRECISION).contains(&precision) && scale <= precision)
                    .then_some(Kind::Decimal(precision, scale))
            })?,
            "interval" => {
                let largest = Unit::from_name(&self.word()?)?;
                let smallest = if self.eat("to").is_some() { Unit::from_name(&self.word()?)? } else { largest };
                (largest <= smallest && largest.is_in_months() == smallest.is_in_months())
                    .then_some(Kind::Interval(largest, smallest))?
            }
            "array" => self.within("<", ">", |rest| rest.kind().map(Kind::array))?,
            "map" => {
                self.within("<", ">", |rest| Some(Kind::map(rest.kind()?, rest.eat(",").and_then(|()| rest.kind())?)))?
            }
            "struct" => self.within("<", ">", Self::fields)?,
            _ => return None,
        })
    }
}

/// As Spark's `typeof` gives it.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Byte => f.write_str("tinyint"),
            Self::Short => f.write_str("smallint"),
            Self::Int => f.write_str("int"),
            Self::Long => f.write_str("bigint"),
            Self::Interval(largest, smallest) => {
                write!(f, "interval {}", largest.name().to_lowercase())?;
                if largest == smallest { Ok(()) } else { write!(f, " to {}", smallest.name().to_lowercase()) }
            }
            Self::Array(element) => write!(f, "array<{element}>"),
            Self::Map(key, value) => write!(f, "map<{key},{value}>"),
            Self::Struct(fields) => {
                let fields: Vec<_> = fields.iter().map(|(name, kind)| format!("{name}:{kind}")).collect();
                write!(f, "struct<{}>", fields.join(","))
            }
            same_name => same_name.stored().fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_survives_being_text() {
        for text in ["decimal(38,4)", "array<map<string,struct<a:int,b:timestamp_ntz>>>", "interval day to hour"] {
            assert_eq!(Kind::parse(text).unwrap().to_string(), text);
        }
        assert_eq!(Kind::parse("id LONG, `a b` dec").unwrap().to_string(), "struct<id:bigint,a b:decimal(10,0)>");
        for text in ["", "decimal(39,0)", "array<int", "interval month to day", &"array<".repeat(100_000)] {
            assert!(Kind::parse(text).is_err());
        }
    }
}
