use arrow::array::{Int64Array, StringViewArray};

use super::*;
use crate::value::Value;
use crate::vector::Vector;

/// Evaluates `text` on two rows, in which `n` is 6 and 0, and `s` is `a😀b` and null.
fn evaluate(text: &str) -> Result<[Value; 2]> {
    let column = |name: &str, _: &BooleanBuffer| {
        Ok(match name {
            "n" => Vector::Long(Int64Array::from(vec![6, 0])),
            "s" => Vector::Text(StringViewArray::from(vec![Some("a😀b"), None])),
            _ => Vector::Constant(Value::Null),
        })
    };
    let vector =
        parse::parse(text)?.evaluate(Frame { column: &column, this_year: 2026 }, &BooleanBuffer::new_set(2))?;
    Ok([vector.value(0), vector.value(1)])
}

#[test]
fn expressions_give_what_druid_gives() {
    let cases = [
        ("-7 / 2 + -7 % 2", "-4"),
        ("-2 ^ 2 ^ 3", "256"),
        ("1 || 0 && 0", "0"),
        ("n - 1 < 6 == 1", "1"),
        ("9223372036854775807 + 1", "-9223372036854775808"),
        ("'1' + 1", "2.0"),
        ("'x' * 2", "null"),
        ("concat(0 && absent, absent || 1, isnull(1 && absent), !-1)", "0111"),
        ("if(n == 0, -1, 12 / n)", "2"),
        ("n != 0 && 12 / n > 1", "1"),
        ("case_simple(n, 1, 'one', 6.0, 'six')", "six"),
        ("nvl(absent, cast('3.9', 'LONG'))", "3"),
        ("concat(strlen(s), substring(s, 3, -1), strpos(s, 'b'), lpad('7', 4, 'ab'), rtrim('axx', 'x'))", "4b3aba7a"),
        ("format('%05d|%,.2f|%-3s|%s|%2$e', -n, 1234.005, 'a', absent)", "-0006|1,234.01|a  |null|1.234005e+03"),
        (r"regexp_replace('a12b', '(\\d)(?=\\d)', '$1x\\$')", "a1x$2b"),
        (r"regexp_extract('k=v', '(\\w)=(\\w)', 2)", "v"),
        (
            "concat(round(1.005, 2), ' ', round(-25, -1), ' ', round(99.5), ' ', div(7.9, 2), ' ', greatest(1, 2.5, absent))",
            "1.01 -30 100.0 3 2.5",
        ),
        ("concat(safe_divide(0.0, 0), isnull(safe_divide(1, 0)))", "0.01"),
        (
            "timestamp_format(timestamp_shift(timestamp('2026-01-31'), 'P1M', 1), null, 'Europe/Oslo')",
            "2026-02-28T01:00:00.000+01:00",
        ),
        ("timestamp_extract(timestamp_ceil(timestamp_parse('2026-12-25 10:00'), 'P1W'), 'DAY')", "28"),
        (r#"json_value(parse_json('{"a":{"b c":[1,true]}}'), '$.a[\'b c\'][-1]')"#, "1"),
        ("array_to_string(map((x) -> x * n, filter(x -> x > 1, [1, 2, 3])), '-')", "12-18"),
        ("string_to_array('a,b,,', ',')", "[a, b]"),
    ];
    for (text, expected) in cases {
        let [first, _] = evaluate(text).unwrap_or_else(|error| panic!("{text}: {error}"));
        assert_eq!(first.as_text().unwrap_or("null".into()), expected, "{text}");
    }
}

#[test]
fn faults_name_their_cause() {
    let deep = format!("{}1{}", "(".repeat(300), ")".repeat(300));
    let cases = [
        ("12 / n", "division by zero"),
        ("1 +", "character 4"),
        ("lookup(s, 'x')", "lookup()"),
        ("left(s)", "takes 2"),
        (&deep, "limit"),
    ];
    for (text, cause) in cases {
        assert!(evaluate(text).unwrap_err().to_string().contains(cause), "{text}");
    }
}
