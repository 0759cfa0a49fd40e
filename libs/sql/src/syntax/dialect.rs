//! Teaches the parser what is particular to Spark's grammar.

use std::any::TypeId;

use sqlparser::ast::{BinaryOperator, CastKind, DataType, Expr, Ident, Interval, ObjectName, Value};
use sqlparser::dialect::{DatabricksDialect, Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use crate::types::Unit;

/// What quotes and backslashes mean.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quoting {
    /// Double quotes make a string, and a backslash escapes.
    Spark,
    /// As in a scan's filter: double quotes make a name, and a backslash is itself.
    Standard,
}

macro_rules! supports {
    ($($feature:ident)*) => {$(
        fn $feature(&self) -> bool {
            true
        }
    )*};
}

impl Dialect for Quoting {
    fn dialect(&self) -> TypeId {
        TypeId::of::<DatabricksDialect>()
    }

    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphabetic() || c == '_'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || c == '_'
    }

    fn is_delimited_identifier_start(&self, c: char) -> bool {
        c == '`' || (c == '"' && *self == Self::Standard)
    }

    fn supports_string_literal_backslash_escape(&self) -> bool {
        *self == Self::Spark
    }

    supports! {
        allow_extract_custom allow_extract_single_quotes supports_bang_not_operator supports_bitwise_shift_operators supports_cte_without_as
        supports_filter_during_aggregation supports_group_by_expr supports_group_by_with_modifier
        supports_lambda_functions supports_nested_comments supports_order_by_all supports_select_item_multi_column_alias
        supports_select_wildcard_except supports_struct_literal supports_table_versioning
        supports_values_as_table_factor supports_window_clause_named_window_reference
        supports_window_function_null_treatment_arg
    }

    /// After an error within one of these, the parser would read the word as a name, and report something else.
    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        matches!(keyword, Keyword::CASE | Keyword::NOT | Keyword::EXISTS)
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        match parser.peek_token_ref().token {
            Token::StringConcat => Some(Ok(self.prec_value(Precedence::PlusMinus))),
            Token::ShiftLeft | Token::ShiftRight => Some(Ok(self.prec_value(Precedence::PlusMinus) - 1)),
            _ => None,
        }
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let Token::Word(word) = &parser.peek_token_ref().token else { return None };
        match (word.keyword, &parser.peek_nth_token_ref(1).token) {
            (Keyword::CAST, Token::LParen) => Some(cast(parser, CastKind::Cast)),
            (Keyword::TRY_CAST, Token::LParen) => Some(cast(parser, CastKind::TryCast)),
            (Keyword::INTERVAL, Token::SingleQuotedString(_) | Token::Number(..) | Token::Minus) => {
                Some(Ok(interval(parser)))
            }
            // The parser's own forms of these take less than Spark's.
            (Keyword::CEIL | Keyword::FLOOR, Token::LParen) => {
                Some(parser.parse_identifier().and_then(|name| parser.parse_function(vec![name].into())))
            }
            (Keyword::STRUCT, Token::LParen)
                if matches!(
                    parser.peek_tokens::<5>(),
                    [_, _, Token::Mul, ..] | [_, _, _, Token::Period, Token::Mul]
                ) =>
            {
                Some(parser.parse_identifier().and_then(|name| parser.parse_function(vec![name].into())))
            }
            _ => None,
        }
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Result<Expr, ParserError>> {
        parser.parse_keyword(Keyword::DIV).then(|| {
            let (left, right) = (Box::new(left.clone()), Box::new(parser.parse_subexpr(precedence)?));
            Ok(Expr::BinaryOp { left, op: BinaryOperator::MyIntegerDivide, right })
        })
    }
}

/// The type is kept as text, for [`Kind::parse`](crate::types::Kind::parse).
fn cast(parser: &mut Parser, kind: CastKind) -> Result<Expr, ParserError> {
    parser.advance_token();
    parser.advance_token();
    let (expr, mut text, mut depth) = (Box::new(parser.parse_expr()?), String::new(), 0);
    parser.expect_keyword_is(Keyword::AS)?;
    loop {
        let next = parser.next_token();
        match next.token {
            Token::EOF => return parser.expected(")", next),
            Token::RParen if depth == 0 => break,
            Token::RParen => depth -= 1,
            Token::LParen => depth += 1,
            _ => {}
        }
        text += &format!("{} ", next.token);
    }
    let data_type = DataType::Custom(ObjectName::from(vec![Ident::new(text.trim_end())]), Vec::new());
    Ok(Expr::Cast { kind, expr, data_type, format: None })
}

/// All its amounts and units become one string, for [`intervals::parse`](crate::intervals::parse).
fn interval(parser: &mut Parser) -> Expr {
    let (start, mut text, mut needs_unit) = (parser.next_token().span, String::new(), false);
    let is_unit = |token: &Token| {
        let name = token.to_string().to_ascii_lowercase();
        matches!(token, Token::Word(_))
            && (Unit::from_name(&name).is_some()
                || ["week", "millisecond", "microsecond"].contains(&name.trim_end_matches('s')))
    };
    loop {
        let [next, second, third] = parser.peek_tokens();
        let part = match &next {
            _ if needs_unit && is_unit(&next) => format!("{next} "),
            Token::Word(word) if word.keyword == Keyword::TO && is_unit(&second) => "to ".to_owned(),
            Token::Minus if text.is_empty() || (matches!(second, Token::Number(..)) && is_unit(&third)) => {
                "-".to_owned()
            }
            Token::SingleQuotedString(amount) | Token::Number(amount, _) if !needs_unit || text.ends_with('-') => {
                format!("{amount} ")
            }
            _ => break,
        };
        needs_unit = !is_unit(&next);
        text += &part;
        parser.advance_token();
    }
    let value = Box::new(Expr::Value(Value::SingleQuotedString(text.trim().replace("--", "")).with_span(start)));
    Expr::Interval(Interval {
        value,
        leading_field: None,
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    })
}
