//! From an expression's text to its tree.

use deltasplit_common::{Error, Result, names};

use super::calls;
use super::operators::Operator;
use super::tree::Expr;
use crate::value::Value;

/// The greatest height of an expression's tree. Each link of a chain such as `a + b + c` counts, since evaluation
/// recurses through them.
const MAX_DEPTH: usize = 250;

pub(super) fn parse(text: &str) -> Result<Expr> {
    let mut parser = Parser { text, rest: text, open: 0 };
    let (expr, _) = parser.expression(0)?;
    if parser.rest.trim_start().is_empty() { Ok(expr) } else { Err(parser.expected("an operator or the end")) }
}

/// An expression, and the height of its tree.
type Tree = (Expr, usize);

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    /// The parser's current depth of recursion.
    open: usize,
}

/// Each operator's spelling and how tightly it binds, longer spellings first.
const OPERATORS: [(&str, u8); 14] = [
    ("&&", 1),
    ("||", 1),
    ("<=", 2),
    (">=", 2),
    ("==", 2),
    ("!=", 2),
    ("<", 2),
    (">", 2),
    ("+", 3),
    ("-", 3),
    ("*", 4),
    ("/", 4),
    ("%", 4),
    ("^", 5),
];
const UNARY: u8 = 6;

fn limited(depth: usize) -> Result<usize> {
    if depth > MAX_DEPTH {
        Err(Error::request(format_args!("the expression is nested or chained past the limit of {MAX_DEPTH} levels")))
    } else {
        Ok(depth)
    }
}

impl<'a> Parser<'a> {
    fn expected(&self, what: &str) -> Error {
        let rest = self.rest.trim_start();
        let position = self.text[..self.text.len() - rest.len()].chars().count() + 1;
        let found = if rest.is_empty() { "the end".to_owned() } else { format!("\"{}\"", names::excerpt(rest)) };
        Error::request(format_args!("expected {what} at character {position}, but found {found}"))
    }

    fn eat(&mut self, symbol: &str) -> bool {
        self.rest.trim_start().strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, symbol: &str) -> Result<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("\"{symbol}\""))) }
    }

    fn take(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    /// Parses an expression whose operators bind at least as tightly as `least`.
    fn expression(&mut self, least: u8) -> Result<Tree> {
        self.open = limited(self.open + 1)?;
        let (mut left, mut height) = self.operand()?;
        while let Some((symbol, binding)) =
            OPERATORS.into_iter().find(|(symbol, binding)| *binding >= least && self.eat(symbol))
        {
            let (right, right_height) = self.expression(if symbol == "^" { binding } else { binding + 1 })?;
            height = limited(height.max(right_height) + 1)?;
            left = match Operator::from_symbol(symbol) {
                Some(operator) => Expr::Binary(Box::new(left), operator, Box::new(right)),
                None => Expr::Logic { left: Box::new(left), is_or: symbol == "||", right: Box::new(right) },
            };
        }
        self.open -= 1;
        Ok((left, height))
    }

    fn operand(&mut self) -> Result<Tree> {
        self.rest = self.rest.trim_start();
        if self.eat("(") {
            let inner = self.expression(0)?;
            return self.expect(")").map(|()| inner);
        }
        if self.eat("[") {
            return self.call("array", "]");
        }
        let unary: Option<fn(Box<Expr>) -> Expr> = match self.rest.as_bytes() {
            [b'0'..=b'9', ..] | [b'.' | b'-', b'0'..=b'9', ..] => {
                return self.number().map(|value| (Expr::Literal(value), 1));
            }
            [b'\'', ..] => return self.quoted('\'').map(|text| (Expr::Literal(Value::Text(text)), 1)),
            [b'"', ..] => return self.quoted('"').map(|name| (Expr::Name(name), 1)),
            [b'-', ..] => Some(Expr::Negate),
            [b'!', ..] => Some(Expr::Not),
            _ => None,
        };
        if let Some(wrap) = unary {
            self.rest = &self.rest[1..];
            return self.expression(UNARY).map(|(inner, height)| (wrap(Box::new(inner)), height + 1));
        }
        match self.word() {
            "" => Err(self.expected("a value")),
            "null" => Ok((Expr::Literal(Value::Null), 1)),
            "NaN" => Ok((Expr::Literal(Value::Double(f64::NAN)), 1)),
            "Infinity" => Ok((Expr::Literal(Value::Double(f64::INFINITY)), 1)),
            name if self.eat("(") => self.call(&name.to_ascii_lowercase(), ")"),
            name => Ok((Expr::Name(name.to_owned()), 1)),
        }
    }

    fn word(&mut self) -> &'a str {
        self.rest = self.rest.trim_start();
        self.take(|c| c.is_ascii_alphanumeric() || c == '_' || c == '$')
    }

    fn number(&mut self) -> Result<Value> {
        let start = self.rest;
        self.eat("-");
        self.take(|c| c.is_ascii_digit() || c == '.');
        if let Some(exponent) = self.rest.strip_prefix(['e', 'E']) {
            self.rest = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
            self.take(|c| c.is_ascii_digit());
        }
        let text = &start[..start.len() - self.rest.len()];
        let value = if text.contains(['.', 'e', 'E']) {
            text.parse().ok().map(Value::Double)
        } else {
            text.parse().ok().map(Value::Long)
        };
        value.ok_or_else(|| Error::request(format_args!("{} is not a long or a double", names::excerpt(text))))
    }

    fn quoted(&mut self, quote: char) -> Result<String> {
        let (mut chars, mut units) = (self.rest[1..].chars(), Vec::new());
        loop {
            let c = match chars.next().ok_or_else(|| self.expected("a quote that is closed"))? {
                c if c == quote => break,
                '\\' => match chars.next() {
                    Some('u') => {
                        let unit = u16::from_str_radix(&chars.by_ref().take(4).collect::<String>(), 16);
                        units.push(unit.map_err(|_| self.expected("four hexadecimal digits after \\u"))?);
                        continue;
                    }
                    Some('n') => '\n',
                    Some('r') => '\r',
                    Some('t') => '\t',
                    Some('b') => '\u{8}',
                    Some('f') => '\u{c}',
                    Some(same @ ('\\' | '\'' | '"' | '/')) => same,
                    _ => return Err(self.expected(r"text whose backslashes are doubled, as in '\\d',")),
                },
                c => c,
            };
            units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
        }
        self.rest = chars.as_str();
        Ok(String::from_utf16_lossy(&units))
    }

    fn call(&mut self, name: &str, close: &str) -> Result<Tree> {
        if name == "map" || name == "filter" {
            return self.lambda(name == "filter");
        }
        let (mut arguments, mut height) = (Vec::new(), 0);
        while !self.eat(close) {
            if !arguments.is_empty() && !self.eat(",") {
                return Err(self.expected(&format!("\",\" or \"{close}\"")));
            }
            let (argument, argument_height) = self.expression(0)?;
            height = height.max(argument_height);
            arguments.push(argument);
        }
        Ok((calls::call(name, arguments)?, limited(height + 1)?))
    }

    fn lambda(&mut self, keeps: bool) -> Result<Tree> {
        let in_brackets = self.eat("(");
        let parameter = if self.rest.starts_with('"') { self.quoted('"')? } else { self.word().to_owned() };
        if parameter.is_empty() || (in_brackets && !self.eat(")")) || !self.eat("->") {
            return Err(self.expected("a lambda such as (x) -> x + 1"));
        }
        let (body, body_height) = self.expression(0)?;
        self.expect(",")?;
        let (array, array_height) = self.expression(0)?;
        self.expect(")")?;
        Ok((
            Expr::Lambda { keeps, parameter, body: Box::new(body), array: Box::new(array) },
            limited(body_height.max(array_height) + 1)?,
        ))
    }
}
