//! Recognizes a statement that is only a scan, and gives its command. The condition is passed on as text.

use deltasplit_common::predicate::binding::MAX_FILTER_BYTES;
use deltasplit_delta::sql_filter::tokenize;
use sqlparser::tokenizer::Token;

use super::command::Command;

/// Words that can only start more of a query than a scan.
const OTHER_CLAUSES: [&str; 5] = ["SELECT", "UNION", "INTERSECT", "EXCEPT", "BY"];

/// The tokens that are still to be read.
struct Rest<'a>(&'a [Token]);

pub fn as_scan(sql: &str) -> Option<Command> {
    if sql.len() > MAX_FILTER_BYTES {
        return None;
    }
    // With escapes left in, the tokens of the condition spell it as it came.
    let tokens: Vec<_> = tokenize(sql, false).ok()?.into_iter().map(|token| token.token).collect();
    let mut rest = Rest(&tokens);
    rest.statement().filter(|_| rest.peek().is_none())
}

fn is_keyword(token: &Token, keyword: &str) -> bool {
    matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(keyword))
}

fn unescape(text: &str, quote: char) -> String {
    text.replace(&format!("{quote}{quote}"), &quote.to_string())
}

impl<'a> Rest<'a> {
    fn statement(&mut self) -> Option<Command> {
        let mut command = Command::default();
        self.keyword("SELECT")?;
        while !command.columns.is_empty() || self.symbol(Token::Mul).is_none() {
            let quoted: Vec<_> = self.name()?.iter().map(|part| format!("`{}`", part.replace('`', "``"))).collect();
            command.columns.push(quoted.join("."));
            if self.symbol(Token::Comma).is_none() {
                break;
            }
        }
        self.keyword("FROM")?;
        command.table = match self.text().map(|text| vec![text]).or_else(|| self.name())?.as_slice() {
            [format, path] if format.eq_ignore_ascii_case("delta") && path.contains('/') => path.clone(),
            [_, path] if path.contains('/') => return None,
            parts => parts.join("."),
        };
        if self.keyword("VERSION").is_some() {
            command.version = Some(self.as_of()?.number()?);
        } else if self.keyword("TIMESTAMP").is_some() {
            command.timestamp = Some(self.as_of()?.text()?);
        }
        if self.keyword("WHERE").is_some() {
            command.condition = Some(self.condition());
        }
        if self.keyword("LIMIT").is_some() {
            command.limit = Some(self.number()?);
        }
        self.symbol(Token::SemiColon);
        Some(command)
    }

    fn condition(&mut self) -> String {
        let ends = |at: &usize| match &self.0[*at] {
            // A column may be called "limit".
            token if is_keyword(token, "LIMIT") => Rest(&self.0[at + 1..]).number().is_some(),
            token => *token == Token::SemiColon || OTHER_CLAUSES.iter().any(|keyword| is_keyword(token, keyword)),
        };
        let (condition, rest) = self.0.split_at((0..self.0.len()).find(ends).unwrap_or(self.0.len()));
        self.0 = rest;
        condition.iter().map(Token::to_string).collect()
    }

    fn name(&mut self) -> Option<Vec<String>> {
        let mut parts = Vec::new();
        while parts.is_empty() || self.symbol(Token::Period).is_some() {
            parts.push(self.take(|token| match token {
                Token::Word(word) => {
                    Some(word.quote_style.map_or(word.value.clone(), |quote| unescape(&word.value, quote)))
                }
                _ => None,
            })?);
        }
        Some(parts)
    }

    fn as_of(&mut self) -> Option<&mut Self> {
        self.keyword("AS")?;
        self.keyword("OF").map(|()| self)
    }

    fn text(&mut self) -> Option<String> {
        self.take(|token| if let Token::SingleQuotedString(text) = token { Some(unescape(text, '\'')) } else { None })
    }

    fn number(&mut self) -> Option<u64> {
        self.take(|token| if let Token::Number(digits, _) = token { digits.parse().ok() } else { None })
    }

    fn keyword(&mut self, keyword: &str) -> Option<()> {
        self.take(|token| is_keyword(token, keyword).then_some(()))
    }

    fn symbol(&mut self, symbol: Token) -> Option<()> {
        self.take(|token| (*token == symbol).then_some(()))
    }

    fn take<T>(&mut self, read: impl FnOnce(&Token) -> Option<T>) -> Option<T> {
        let value = read(self.peek()?)?;
        self.0 = &self.0[1..];
        Some(value)
    }

    fn peek(&mut self) -> Option<&'a Token> {
        self.0 = &self.0[self.0.iter().take_while(|token| matches!(token, Token::Whitespace(_))).count()..];
        self.0.first()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_condition_keeps_its_spelling() {
        let condition = " \"a\"\"b\" = 'it''s LIMIT 1' /* note */ AND limit > x'0A' ";
        let command = as_scan(&format!("select `x``y`.z, w from delta.`/a b` where{condition}limit 3;")).unwrap();
        assert_eq!(command.condition.as_deref().map(str::to_lowercase), Some(condition.to_lowercase()));
        assert_eq!((command.table.as_str(), command.limit), ("/a b", Some(3)));
        assert_eq!(command.columns, ["`x``y`.`z`", "`w`"]);
    }

    #[test]
    fn anything_more_is_no_scan() {
        for ending in [
            "a, * FROM t",
            "a, *b FROM t",
            "*, a FROM t",
            "* FROM t WHERE a = 1 ORDER BY a",
            "* FROM t WHERE a IN (SELECT 1)",
            "*",
        ] {
            assert!(as_scan(&format!("SELECT {ending}")).is_none(), "{ending}");
        }
    }
}
