"""Generates expressions over the columns of `edge_values`. In a template, `<type>` is any value of that type."""

import random
import re
from dataclasses import dataclass

from sql.edge_values import COLUMNS, ROWS

ROWS_EACH = 3

# Names that stand for one of several types.
FAMILIES = {
    "integer": "byte short int long",
    "decimal": "money wide huge",
    "number": "byte short int long float double money wide huge",
    # Spark's minus and abs round to 34 digits.
    "narrow": "byte short int long float double money",
    "time": "date ts ntz",
    "string": "text text numeral moment json",
    "array": "ints texts reals",
    "atom": "bool byte short int long float double money wide huge text numeral bytes date ts ntz",
    "any": "bool int long float double money wide text numeral moment bytes date ts ntz ints texts reals map struct",
}
# Pieces of syntax, between bars.
WORDS = {
    "op": "+|-|*|/|%",
    "cmp": "=|<>|<|<=|>|>=|<=>|==|!=",
    "type": "BOOLEAN|TINYINT|SMALLINT|INT|BIGINT|FLOAT|DOUBLE|DECIMAL(10,2)|DECIMAL(38,18)|DECIMAL(3,0)|DECIMAL|STRING|"
    "BINARY|DATE|TIMESTAMP|TIMESTAMP_NTZ",
    "digits": "-2|-1|0|1|2|5",
    "zone": "'UTC'|'Europe/Paris'|'America/Los_Angeles'|'Asia/Kolkata'|'+05:45'|'GMT-3'|'Australia/Lord_Howe'",
    "field": "YEAR|QUARTER|MONTH|WEEK|DAY|DOW|DOY|HOUR|MINUTE|SECOND|YEAROFWEEK",
    "unit": "YEAR|QUARTER|MONTH|WEEK|DAY|HOUR|MINUTE|SECOND|MILLISECOND",
    "format": "'yyyy-MM-dd'|'yyyy-MM-dd HH:mm:ss'|'dd/MM/yyyy'|'yy M d H m s'|'MMM MMMM E EEEE'|'hh:mm a'|'D QQQ'|"
    "'yyyyMMddHHmmssSSS'|\"yyyy-MM-dd'T'HH:mm:ss\"|'yyyy-MM-dd HH:mm:ssXXX'|'yyyy-MM-dd[ HH:mm]'",
    "regex": r"'a'|'(a)(b)?'|'(\\w+)@(\\w+)'|'^(.)'|'([a-c]+)$'|'(\\d+)'|'(\\s*)'|'(?i)(A.)'|'(,)'|'(\\p{L})'|'(\\.)'",
    "like": r"'a%'|'%b%'|'_'|'%'|'a\\%%'|'%C'|''|'__%'|'a_b'",
    "path": "'$'|'$.a'|'$.a.b'|'$.a.b[1]'|'$[0]'|'$.b'|'$.c'|'$[1].a'",
}
LITERALS = {
    "bool": "true|false|CAST(NULL AS BOOLEAN)",
    "byte": "1Y|-128Y",
    "short": "2S|300S",
    "int": "0|1|2|-3|100|2147483647",
    "long": "5L|2147483648|-9223372036854775808",
    "small": "0|1|2|-1|3",
    "float": "1.5F|0F",
    "double": "0.1D|1e3|-2.5E-1|double('nan')",
    "money": "1.5|0.01|-2.50|100BD|.5",
    "wide": "0.333333333333333333|12345678901234567890.5",
    "text": "'a'|''|\"b\"|'a' 'b'|','|'\\t\\u00e9'|r'\\d'|'.'",
    "numeral": "'1'|'2.5'",
    "moment": "'2024-02-29'|'2025-03-30 02:30:00'",
    "bytes": "X'61'|X''",
    "date": "DATE '2024-01-31'|DATE'1970-01-01'",
    "ts": "TIMESTAMP '2025-03-04 05:06:07.8'|TIMESTAMP '2025-01-01 00:00:00+02:00'",
    "ntz": "TIMESTAMP_NTZ '2025-06-01 12:00:00'",
    "ints": "array(1, 2)|array(1, NULL)",
    "texts": "array('a', 'b')",
    "map": "map('c', 3, 'd', NULL)",
    "struct": "named_struct('a', 1, 'b', 'x')",
    "months": "INTERVAL 1 MONTH|INTERVAL '1-2' YEAR TO MONTH|INTERVAL -3 YEARS",
    "span": "INTERVAL 1 DAY|INTERVAL '90' MINUTE|INTERVAL 2 HOURS 30 SECONDS|INTERVAL '1 02:03:04.5' DAY TO SECOND",
    "variant": "parse_json(json1)|try_parse_json(json1)|try_parse_json(json2)",
}
# By the type of their result, with semicolons between them. Those under "last" are never part of another.
TEMPLATES = {
    "bool": """<number> <cmp> <number>; <time> <cmp> <time>; <string> <cmp> <string>; <any> <cmp> <any>;
        <number> <cmp> <numeral>; <time> <cmp> <moment>; <reals> <cmp> <reals>; <struct> <cmp> <struct>;
        <double> <cmp> <double>; <float> <cmp> <double>; <bool> AND <bool>; <bool> OR <bool>; NOT <bool>;
        <any> IS NULL; <bool> IS NOT TRUE; <atom> IS DISTINCT FROM <atom>; <number> BETWEEN <number> AND <number>;
        <number> IN (<number>, <number>); <text> NOT IN (<text>, 'a', NULL); <int> IN (1, 2, 3, 7, 10, '12');
        <text> LIKE <like>; <text> NOT ILIKE <like>; <text> LIKE <text>; <string> RLIKE <regex>; isnan(<double>);
        contains(<text>, <text>); startswith(<text>, <text>); endswith(<text>, <text>); luhn_check(<numeral>);
        array_contains(<ints>, <integer>); array_contains(<reals>, <double>); arrays_overlap(<ints>, <ints>);
        map_contains_key(<map>, <text>); exists(<ints>, x -> x > <small>); forall(<texts>, x -> x <> 'a');
        is_variant_null(<variant>); equal_null(<number>, <number>); CAST(<numeral> AS BOOLEAN)""",
    "int": """<int> + <small>; <int> * <short>; -<int>; abs(<int>); <int> % <int>; pmod(<int>, <int>); <int> & <int>;
        <int> | <byte>; <int> ^ <int>; ~<int>; shiftleft(<int>, <small>); shiftright(<int>, <int>);
        shiftrightunsigned(<int>, <small>); length(<string>); length(<bytes>); octet_length(<text>);
        bit_length(<text>); instr(<text>, <text>); locate(<text>, <text>, <small>); position(<text> IN <text>);
        ascii(<text>); levenshtein(<text>, <text>); find_in_set(<text>, <text>); regexp_count(<string>, <regex>);
        year(<time>); quarter(<time>); month(<moment>); day(<time>); dayofweek(<time>); weekday(<date>);
        dayofyear(<time>); weekofyear(<time>); hour(<time>); minute(<ts>); second(<ntz>); datediff(<time>, <time>);
        unix_date(<date>); hash(<atom>); hash(<array>, <struct>); size(<array>); cardinality(<map>); <ints>[<small>];
        get(<ints>, <small>); element_at(<ints>, <small>); try_element_at(<ints>, <small>); <map>[<text>];
        element_at(<map>, 'a'); <struct>.a; array_max(<ints>); json_array_length(<json>); CAST(<number> AS INT);
        try_cast(<numeral> AS INT); try_variant_get(<variant>, <path>, 'int'); round(<int>, <digits>)""",
    "long": """<long> + <int>; <long> - <long>; <long> * <small>; <integer> DIV <integer>; <decimal> DIV <decimal>;
        floor(<double>); ceil(<float>); xxhash64(<atom>); xxhash64(<array>, <text>); crc32(<text>);
        factorial(<small>); unix_timestamp(<time>); unix_seconds(<ts>); unix_millis(<ts>); unix_micros(<ts>);
        CAST(<ts> AS BIGINT); timestampdiff(<unit>, <ts>, <ts>); array_position(<ints>, <small>);
        shiftleft(<long>, <small>); unix_timestamp(<moment>, <format>)""",
    "double": """<double> <op> <number>; <integer> / <integer>; -<double>; abs(<double>); sqrt(<number>);
        sign(<number>); rint(<double>); round(<double>, <digits>); bround(<double>, <digits>);
        nanvl(<double>, <double>); months_between(<time>, <time>); CAST(<number> AS DOUBLE);
        try_cast(<numeral> AS DOUBLE); array_min(<reals>); CAST(<ts> AS DOUBLE); pmod(<double>, <double>)""",
    "wide": """<decimal> <op> <decimal>; <money> <op> <integer>; <integer> <op> <money>; <money> <op> <money>;
        -<money>; round(<decimal>, <digits>); bround(<decimal>, <digits>); floor(<decimal>);
        ceil(<decimal>, <digits>); abs(<money>); pmod(<decimal>, <money>); try_cast(<number> AS DECIMAL(12,3))""",
    "text": """upper(<text>); lower(<text>); initcap(<text>); trim(<text>); ltrim(<text>); rtrim(<text>);
        reverse(<text>); trim(BOTH <text> FROM <text>); btrim(<text>, <text>); substring(<text>, <small>, <small>);
        substr(<text>, <int>); left(<text>, <small>); right(<text>, <small>); lpad(<text>, <small>, <text>);
        rpad(<text>, <small>); repeat(<text>, <small>); replace(<text>, <text>, <text>);
        translate(<text>, 'abß', <text>); <text> || <atom>; concat(<text>, <text>, <number>);
        concat_ws(<text>, <text>, <texts>); substring_index(<text>, <text>, <small>);
        split_part(<text>, <text>, <small>); overlay(<text> PLACING <text> FROM <small>); chr(<integer>);
        hex(<integer>); hex(<text>); base64(<bytes>); bin(<long>); soundex(<text>); url_encode(<text>);
        decode(<bytes>, 'UTF-8'); regexp_extract(<string>, <regex>, 1); regexp_replace(<string>, <regex>, '[$0]');
        regexp_substr(<text>, <regex>); md5(<text>); sha1(<bytes>); sha2(<text>, 256); sha2(<bytes>, 512);
        date_format(<time>, <format>); dayname(<date>); monthname(<date>); from_unixtime(<int>);
        CAST(<any> AS STRING); get_json_object(<json>, <path>); <struct>.b; to_json(named_struct('v', <any>));
        to_json(<variant>); try_variant_get(<variant>, <path>, 'string'); array_join(<texts>, <text>);
        array_join(<texts>, '-', '?'); CAST(<span> AS STRING); CAST(<months> AS STRING);
        format_string('%s|%5d', <text>, <int>)""",
    "bytes": """CAST(<text> AS BINARY); encode(<text>, 'UTF-8'); unhex(hex(<bytes>)); unbase64(base64(<bytes>));
        concat(<bytes>, <bytes>)""",
    "date": """<date> + <small>; <date> - <short>; date_add(<time>, <small>); date_sub(<date>, <short>);
        last_day(<time>); add_months(<date>, <small>); <date> + <months>; next_day(<date>, 'Tue');
        trunc(<date>, '<unit>'); to_date(<time>); to_date(<moment>); to_date(<moment>, <format>);
        make_date(2024, <small>, <byte>); try_cast(<moment> AS DATE); date_from_unix_date(<short>)""",
    "ts": """<ts> + <span>; <ts> - <months>; date_trunc('<unit>', <time>); timestampadd(<unit>, <small>, <ts>);
        from_utc_timestamp(<ts>, <zone>); to_utc_timestamp(<ts>, <zone>); to_timestamp(<moment>);
        CAST(<time> AS TIMESTAMP); try_to_timestamp(<moment>, <format>); try_cast(<moment> AS TIMESTAMP);
        timestamp_seconds(<int>); timestamp_millis(<int>);
        make_timestamp(2025, <small>, <small>, <small>, <small>, <money>)""",
    "ntz": """<ntz> - <span>; <ntz> + <months>; convert_timezone(<zone>, <zone>, <ntz>); to_timestamp_ntz(<moment>);
        CAST(<time> AS TIMESTAMP_NTZ)""",
    "span": """<ts> - <ts>; <date> - <date>; <ntz> - <date>; <span> * <small>; <span> / <small>; <span> + <span>;
        -<span>""",
    "months": "<months> * <small>; <months> - <months>",
    "ints": """array(<int>, <small>); sort_array(<ints>); sort_array(<ints>, false); array_sort(<ints>);
        reverse(<ints>); array_distinct(<ints>); array_union(<ints>, <ints>); array_intersect(<ints>, <ints>);
        array_compact(<ints>); array_except(<ints>, <ints>); array_remove(<ints>, <small>);
        array_append(<ints>, <int>); concat(<ints>, <ints>); array_prepend(<ints>, <int>);
        slice(<ints>, <small>, <small>); flatten(array(<ints>, <ints>)); map_values(<map>);
        sequence(<small>, <small>); array_repeat(<int>, <small>); transform(<ints>, x -> x + <small>);
        filter(<ints>, (x, i) -> x > i); from_json(<json>, 'array<INT>')""",
    "texts": """split(<text>, <regex>); split(<text>, ',', <small>); split(<text>, ''); map_keys(<map>);
        sort_array(<texts>); regexp_extract_all(<string>, <regex>, 1); json_object_keys(<json>);
        transform(<texts>, x -> upper(x)); CAST(<array> AS ARRAY<STRING>)""",
    "reals": "array(<double>, <number>); sort_array(<reals>); array_distinct(<reals>); array_remove(<reals>, <double>)",
    "map": """map(<text>, <int>); map_concat(<map>, <map>); map_from_arrays(<texts>, <ints>);
        map_from_entries(map_entries(<map>))""",
    "struct": "named_struct('a', <int>, 'b', <text>); from_json(<json>, 'a INT, b STRING')",
    "variant": "CAST(<atom> AS VARIANT); variant_get(<variant>, <path>); CAST(<ints> AS VARIANT)",
    "last": """CAST(<any> AS <type>); CAST(<number> AS <type>); CAST(<numeral> AS <type>);
        try_cast(<atom> AS <type>); try_cast(<number> AS <type>); try_cast(<numeral> AS <type>);
        try_cast(<variant> AS <type>); <number> <op> <number>; <number> <op> <number>; <integer> <op> <integer>;
        <number> <op> <numeral>; <atom> <op> <atom>; -<narrow>; try_add(<number>, <number>);
        try_subtract(<integer>, <integer>); try_multiply(<number>, <number>); try_divide(<number>, <number>);
        mod(<number>, <number>); round(<number>); floor(<number>); abs(<narrow>); greatest(<number>, <number>);
        least(<time>, <time>); least(<atom>, <atom>); nullif(<number>, <number>); coalesce(<number>, <number>);
        coalesce(<any>, <any>); nvl(<time>, <time>); nvl2(<any>, <number>, <number>); if(<bool>, <atom>, <atom>);
        CASE WHEN <bool> THEN <number> WHEN <bool> THEN <number> END; array(<atom>, <atom>);
        CASE <small> WHEN 1 THEN <text> WHEN <small> THEN 'other' ELSE <text> END; extract(<field> FROM <time>);
        <date> + <span>; str_to_map(<text>, ',', '='); map_entries(<map>); struct(<atom>, <array>);
        zeroifnull(<number>); from_json(<json>, 'a STRUCT<b: ARRAY<DOUBLE>>, c BOOLEAN');
        from_json(<json>, 'MAP<STRING, STRING>')""",
    "inexact": """exp(<double>); ln(<number>); log10(<number>); log2(<double>); log(<number>, <number>);
        cbrt(<double>); pow(<number>, <small>); pow(<double>, <double>); sin(<double>); cos(<double>); tan(<float>);
        asin(<double>); acos(<double>); atan(<double>); atan2(<double>, <double>); tanh(<double>); degrees(<double>);
        radians(<double>); hypot(<double>, <double>); log1p(<double>); expm1(<double>)""",
}
_SLOT = re.compile(r"<([a-z]+)>")
_CONDITIONAL = re.compile(r"CASE|if\(|coalesce|nvl|<bool> (AND|OR)")


@dataclass
class Expression:
    text: str
    # Java's and C's mathematical functions may differ in the last digits.
    is_inexact: bool
    # Whether it promises to leave some operands unevaluated.
    is_conditional: bool
    # Those that are no plain columns.
    operands: list
    ids: list

    def query(self, table, text=None, ids=None):
        text, ids = text or self.text, ", ".join(map(str, ids or self.ids))
        return f"SELECT id, {text} AS v, typeof({text}) AS t FROM {table} WHERE id IN ({ids})"

    def inputs(self):
        return [*self.operands, *(name for name in re.findall(r"\b[a-z]+[12]\b", self.text) if name[:-1] in COLUMNS)]


def _templates(kind):
    return [template.strip() for template in TEMPLATES[kind].split(";")]


def _fill(template, noise, depth, operands):
    def slot(match):
        if match[1] in WORDS:
            return noise.choice(WORDS[match[1]].split("|"))
        kind = noise.choice(FAMILIES.get(match[1], match[1]).split())
        if depth and kind in TEMPLATES and noise.random() < 0.3:
            operands.append(f"({_fill(noise.choice(_templates(kind)), noise, depth - 1, operands)})")
            return operands[-1]
        if kind not in COLUMNS or (kind in LITERALS and noise.random() < 0.15):
            operands.append(f"({noise.choice(LITERALS[kind].split('|'))})")
            return operands[-1]
        return f"{kind}{noise.randint(1, 2)}"

    return _SLOT.sub(slot, template)


def generate(seed, count):
    """Goes through the templates in a random order, and again until there are `count` different expressions."""
    noise, made = random.Random(seed), {}
    templates = [(kind, template) for kind in TEMPLATES for template in _templates(kind)]
    # These take the most types.
    templates += [("last", template) for template in _templates("last")] * 3
    while len(made) < count:
        for kind, template in noise.sample(templates, len(templates)):
            operands = []
            text = _fill(template, noise, 1, operands)
            # Arrow has no common layout for these.
            text = {"span": "CAST({} AS STRING)", "months": "CAST({} AS STRING)", "variant": "to_json({})"}.get(
                kind, "{}"
            ).format(text)
            made[text] = Expression(
                text,
                kind == "inexact",
                bool(_CONDITIONAL.match(template)),
                operands,
                noise.sample(range(ROWS), ROWS_EACH),
            )
    return list(made.values())[:count]
