//! From text to statements. Only what is listed here can be run, so nothing of DataFusion's own SQL is reachable.

mod dialect;
mod tokens;

use std::ops::ControlFlow;

use deltasplit_common::{Error, Result, names};
pub use dialect::Quoting;
use sqlparser::ast::{self, Expr, FunctionArg, FunctionArgExpr, ObjectName, TableFactor, Visit, Visitor};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token};
pub use tokens::{point_at, spelt, statements};

use crate::tables::{FileFormat, Place, Report};

/// How deeply expressions and queries may nest. The code that plans and runs them recurses.
pub const MAX_DEPTH: usize = 200;
/// The parser makes a chain of conditions into a tree as deep as the chain is long. Only touched pages take memory.
const STACK_BYTES: usize = 512 << 20;

pub enum Statement {
    Query(Box<ast::Query>),
    Explain(Box<ast::Query>),
    Report(Report),
}

/// Whatever holds a syntax tree must run in this, from parsing the tree to dropping it.
pub fn with_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let runtime = tokio::runtime::Handle::try_current().ok();
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || {
            let _entered = runtime.as_ref().map(tokio::runtime::Handle::enter);
            work()
        });
        let thread =
            thread.map_err(|error| Error::internal(format_args!("cannot start a thread for the query: {error}")))?;
        thread.join().map_err(|payload| Error::bug(&*payload))?
    })
}

pub fn too_deep() -> Error {
    Error::request(format_args!(
        "the SQL is nested deeper than the limit of {MAX_DEPTH} levels; name its parts with WITH"
    ))
}

/// Reads all of `text` with `read`.
pub fn parse<T>(text: &str, quoting: Quoting, read: impl FnOnce(&mut Parser) -> Result<T, ParserError>) -> Result<T> {
    let tokens = tokens::tokenize(text, quoting)?;
    let (end, mut depth) = (tokens.last().map_or(Location::empty(), |last| last.span.end), 0usize);
    for token in &tokens {
        depth = (depth + usize::from(token.token == Token::LParen))
            .saturating_sub(usize::from(token.token == Token::RParen));
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
    }
    let mut parser = Parser::new(&quoting).with_recursion_limit(4 * MAX_DEPTH).with_tokens_with_locations(tokens);
    let parsed = read(&mut parser).and_then(|parsed| {
        while parser.consume_token(&Token::SemiColon) {}
        match parser.peek_token() {
            next if next.token == Token::EOF => Ok(parsed),
            next => parser.expected("the end", next),
        }
    });
    parsed.map_err(|error| match error {
        ParserError::RecursionLimitExceeded => too_deep(),
        ParserError::ParserError(why) | ParserError::TokenizerError(why) => {
            // The parser tells the place only in its text.
            let (why, place) = why.rsplit_once(" at Line: ").unwrap_or((&why, ""));
            let place = place
                .split_once(", Column: ")
                .and_then(|(line, column)| Some(Location::new(line.parse().ok()?, column.parse().ok()?)));
            let why = why
                .replace("Expected:", "expected")
                .replace("found: EOF", "but the text ends")
                .replace("found:", "found");
            point_at(Error::request(format_args!("{why:.300}")), text, place.unwrap_or(end))
        }
    })
}

pub fn statement(parser: &mut Parser) -> Result<Statement, ParserError> {
    let word = |parser: &mut Parser, word: &str| {
        let is_next = parser.peek_token_ref().to_string().eq_ignore_ascii_case(word)
            && parser.peek_nth_token_ref(1).token != Token::Period;
        is_next.then(|| parser.advance_token()).is_some()
    };
    let table = |parser: &mut Parser| match parser.peek_token().token {
        Token::SingleQuotedString(_) => parser.parse_literal_string().map(Place::Path),
        _ => parser.parse_object_name(false).map(|name| place_of(&name).1),
    };
    Ok(Statement::Report(if word(parser, "describe") || word(parser, "desc") {
        if word(parser, "detail") {
            Report::Detail(table(parser)?)
        } else if word(parser, "history") {
            Report::History(table(parser)?, word(parser, "limit").then(|| parser.parse_literal_uint()).transpose()?)
        } else {
            word(parser, "table");
            let is_other_form = ["extended", "formatted", "query", "select", "function"].iter().any(|form| {
                parser.peek_token_ref().to_string().eq_ignore_ascii_case(form)
                    && !matches!(parser.peek_nth_token_ref(1).token, Token::Period | Token::EOF | Token::SemiColon)
            });
            if is_other_form {
                return parser.expected("a table, DETAIL or HISTORY", parser.peek_token());
            }
            Report::Columns(table(parser)?)
        }
    } else if word(parser, "show") {
        if word(parser, "tblproperties") {
            let (table, has_key) = (table(parser)?, parser.consume_token(&Token::LParen));
            let key = has_key.then(|| parser.parse_literal_string()).transpose()?;
            has_key.then(|| parser.expect_token(&Token::RParen)).transpose()?;
            Report::Properties(table, key)
        } else if word(parser, "functions") {
            Report::Functions
        } else if word(parser, "tables") {
            let database =
                (word(parser, "in") || word(parser, "from")).then(|| parser.parse_object_name(false)).transpose()?;
            let has_pattern = word(parser, "like") || matches!(parser.peek_token().token, Token::SingleQuotedString(_));
            let pattern = has_pattern.then(|| parser.parse_literal_string()).transpose()?;
            Report::Tables { database: database.map(|name| parts_of(&name).join(".")), pattern }
        } else {
            return parser.expected("TABLES, TBLPROPERTIES or FUNCTIONS", parser.peek_token());
        }
    } else if word(parser, "explain") {
        return parser.parse_query().map(Statement::Explain);
    } else {
        return match parser.peek_token().token {
            Token::Word(word) if ![Keyword::SELECT, Keyword::WITH, Keyword::VALUES].contains(&word.keyword) => {
                let (word, place) = (names::excerpt(&word.value), parser.peek_token().span.start);
                Err(ParserError::ParserError(format!(
                    "{word} cannot be run; start with SELECT, WITH, VALUES, DESCRIBE, SHOW or EXPLAIN{place}"
                )))
            }
            _ => parser.parse_query().map(Statement::Query),
        };
    }))
}

pub fn parts_of(name: &ObjectName) -> Vec<&str> {
    name.0.iter().filter_map(|part| part.as_ident()).map(|part| part.value.as_str()).collect()
}

/// Also gives the format, unless it is a Delta table.
pub fn place_of(name: &ObjectName) -> (Option<FileFormat>, Place) {
    let quote = name.0.last().and_then(|part| part.as_ident()?.quote_style);
    match parts_of(name)[..] {
        [path] if quote == Some('\'') => (None, Place::of_text(path)),
        [format, path] if quote.is_some() && format.eq_ignore_ascii_case("delta") => {
            (None, Place::Path(path.to_owned()))
        }
        [format, path] if quote.is_some() && FileFormat::from_name(format).is_some() => {
            (FileFormat::from_name(format), Place::Path(path.to_owned()))
        }
        ref parts => (None, Place::Name(parts.join("."))),
    }
}

/// The table or the files that a table function's first argument names, if it is one that reads any.
pub fn place_in_call(function: &str, arguments: &[FunctionArg]) -> Option<Place> {
    let FunctionArg::Unnamed(FunctionArgExpr::Expr(first)) = arguments.first()? else { return None };
    let text = match first {
        Expr::Value(value) => value.value.clone().into_string()?,
        Expr::Identifier(name) => name.value.clone(),
        Expr::CompoundIdentifier(parts) => return Some(place_of(&parts.clone().into()).1),
        _ => return None,
    };
    match function {
        "table_changes" => Some(match text.strip_prefix("delta.`").and_then(|quoted| quoted.strip_suffix('`')) {
            Some(path) => Place::Path(path.to_owned()),
            None => Place::of_text(&text),
        }),
        "table_changes_by_path" | "read_csv" | "read_json" | "read_parquet" => Some(Place::Path(text)),
        _ => None,
    }
}

/// The paths and names in a statement, for a client to resolve. Some of the names may be those of `WITH` queries.
pub fn places_in(text: &str) -> Result<Vec<Place>> {
    struct Places(Vec<Place>);
    impl Visitor for Places {
        type Break = ();

        fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
            if let TableFactor::Table { name, args, .. } = factor {
                let in_call =
                    |call: &ast::TableFunctionArgs| place_in_call(&name.to_string().to_lowercase(), &call.args);
                self.0.extend(args.as_ref().map_or_else(|| Some(place_of(name).1), in_call));
            }
            ControlFlow::Continue(())
        }
    }
    with_deep_stack(|| {
        let mut places = Places(Vec::new());
        match parse(text, Quoting::Spark, statement)? {
            Statement::Query(query) | Statement::Explain(query) => _ = query.visit(&mut places),
            Statement::Report(report) => places.0.extend(report.table().cloned()),
        }
        Ok(places.0)
    })
}

/// The names of a statement's parameters, in order. Those written `?` are called 1, 2 and so on.
pub fn parameters_in(text: &str, quoting: Quoting) -> Result<Vec<String>> {
    with_deep_stack(|| {
        let mut names = Vec::new();
        if let Statement::Query(query) | Statement::Explain(query) = parse(text, quoting, statement)? {
            _ = ast::visit_expressions(&query, |expr| {
                if let Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(name), span }) = expr {
                    names.push((span.start, name[1..].to_owned()));
                }
                ControlFlow::<()>::Continue(())
            });
        }
        names.sort();
        let mut seen = std::collections::HashSet::new();
        Ok(names.into_iter().map(|(_, name)| name).filter(|name| seen.insert(name.clone())).collect())
    })
}
