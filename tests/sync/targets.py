"""A source, and targets that are read by clients other than deltasplit."""

import json
import shutil
import struct
import uuid
from decimal import Decimal

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

from statements.running import sql
from support import clickhouse, postgres
from support.cli import run, scan
from sync import values

ENV = {"PGPASSWORD": postgres.PASSWORD, "CLICKHOUSE_PASSWORD": clickhouse.PASSWORD}


class Source:
    def __init__(self, path):
        self.path = path

    def sql(self, script):
        """In which the table is called $t."""
        return sql(script.replace("$t", f"delta.`{self.path}`"))

    def create(self, rows=10, properties=""):
        """With the columns `id` and `v`."""
        properties = f"TBLPROPERTIES ({properties})" if properties else ""
        self.sql(f"CREATE TABLE $t {properties} AS SELECT id, concat('v', id) AS v FROM range({rows})")


class Target:
    """`where` are the flags that name it, and `name` is its table in its own SQL."""

    def __init__(self, source):
        self.source, self.database = source, f"d{uuid.uuid4().hex[:12]}"

    def command(self, *flags, key="id"):
        return ["sync", self.source.path, *self.where, *(["--key", key] if key else []), *flags]

    def sync(self, *flags, key="id"):
        return run(*self.command(*flags, "--json", key=key), env=ENV).json()

    def counts(self, *flags, **options):
        report = self.sync(*flags, **options)
        return report["inserted"], report["updated"], report["deleted"]

    def refusal(self, *flags, key="id", code=1):
        return run(*self.command(*flags, key=key), env=ENV, code=code).stderr

    def verify(self, *flags, code=0):
        return run("verify", self.source.path, *self.where, "--json", *flags, env=ENV, code=code).json()

    def assert_equals_source(self, *flags):
        expected = scan(self.source.path, *flags)
        assert self.rows(expected.schema) == values.of_arrow(expected)

    def on_cluster(self):
        """From now on it goes by its name in `connections_file`."""
        self.where = ["--to", f"@{self.database}", *self.where[2:]]


def connections_file(folder, *targets):
    entries = {}
    for target in (target for target in targets if hasattr(target, "password")):
        (folder / f"{target.database}.secret").write_text(target.password + "\n")
        entries[target.database] = {"url": target.where[1], "password_file": f"{target.database}.secret"}
        target.on_cluster()
    (folder / "connections.json").write_text(json.dumps({"format_version": 1, "connections": entries}))
    return folder / "connections.json"


class PostgresTarget(Target):
    name, password = "copy", postgres.PASSWORD

    def __init__(self, source, server):
        super().__init__(source)
        self.server, self.where = server, ["--to", server.url(self.database), "--into", self.name]
        server.sql("postgres", f"CREATE DATABASE {self.database}")

    def sql(self, script):
        return self.server.sql(self.database, script.replace("$t", self.name))

    def query(self, query):
        return self.server.query(self.database, query.replace("$t", self.name), parse_float=Decimal)

    def edit(self, deleted, changed, added):
        self.sql(f"DELETE FROM $t WHERE id = {deleted}; UPDATE $t SET v = 'edited' WHERE id = {changed}")
        self.sql(f"INSERT INTO $t (id) VALUES ({added})")

    def drop(self):
        self.sql("DROP TABLE IF EXISTS $t")

    def leftovers(self):
        tables = self.query("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        return {name for [name] in tables} - {self.name, "_deltasplit_sync"}

    def rows(self, _):
        # For each type: how it is selected, and how that is spelt here.
        forms = {
            "float4": ("encode(float8send({}), 'hex')", str),
            "float8": ("encode(float8send({}), 'hex')", str),
            "numeric": ("{}::text", values.of_decimal),
            "text": ("{}", values.of_text),
            "varchar": ("{}", values.of_text),
            "bytea": ("encode({}, 'hex')", str),
            "date": ("{} - '1970-01-01'", int),
            "timestamp": ("extract(epoch FROM {}) * 1000000", int),
            "timestamptz": ("extract(epoch FROM {}) * 1000000", int),
            "jsonb": ("{}::text", values.parsed),
        }
        columns = self.query(
            "SELECT attname, atttypid::regtype::oid, (SELECT typname FROM pg_type WHERE oid = atttypid) "
            "FROM pg_attribute WHERE attrelid = '$t'::regclass AND attnum > 0 AND NOT attisdropped"
        )
        columns = [(name, *forms.get(kind, ("{}", lambda same: same))) for name, _, kind in columns]
        quoted = lambda name: '"' + name.replace('"', '""') + '"'  # noqa: E731
        selected = ", ".join(f"{form.format(quoted(name))} AS c{at}" for at, (name, form, _) in enumerate(columns))
        return _spelt(self.query(f"SELECT {selected} FROM $t"), columns)


def _spelt(found, columns):
    spell = lambda at, how: [None if row[at] is None else how(row[at]) for row in found]  # noqa: E731
    return values.rows({name: spell(at, how) for at, (name, _, how) in enumerate(columns)})


class ClickHouseTarget(Target):
    password = clickhouse.PASSWORD

    def __init__(self, source, server):
        super().__init__(source)
        self.server, self.where = server, ["--to", server.url(self.database), "--into", "copy"]
        self.name = f"{self.database}.copy"
        server.sql(f"CREATE DATABASE {self.database}")

    def sql(self, statement):
        return self.server.sql(statement.replace("$t", self.name))

    def query(self, query):
        return self.server.query(query.replace("$t", f"{self.name} FINAL"))

    def edit(self, deleted, changed, added):
        self.sql(f"ALTER TABLE $t DELETE WHERE id = {deleted} SETTINGS mutations_sync = 2")
        self.sql(f"INSERT INTO $t (id, v, _deltasplit_version) VALUES ({changed}, 'edited', {1 << 50})")
        self.sql(f"INSERT INTO $t (id) VALUES ({added})")

    def drop(self):
        self.sql("DROP TABLE IF EXISTS $t SYNC")

    def leftovers(self):
        return set(self.sql(f"SHOW TABLES FROM {self.database}").split()) - {"copy", "_deltasplit_sync"}

    def rows(self, schema):
        """Only the source's `schema` says which strings are JSON."""

        def form(name, kind):
            if name in schema.names and pa.types.is_nested(schema.field(name).type):
                return "{}", values.parsed
            if "Float" in kind:
                unpack = lambda bits: values.of_float(*struct.unpack("d", struct.pack("Q", bits)))  # noqa: E731
                return "reinterpretAsUInt64(toFloat64({}))", unpack
            forms = {
                "Decimal": ("toString({})", values.of_decimal),
                "String": ("hex({})", str.lower),
                "Date32": ("toInt32({})", int),
                "DateTime64": ("toUnixTimestamp64Micro({})", int),
            }
            return next((forms[word] for word in forms if word in kind), ("{}", lambda same: same))

        columns = self.query(
            f"SELECT name, type FROM system.columns WHERE database = '{self.database}' AND table = 'copy'"
        )
        columns = [(name, *form(name, kind)) for name, kind in columns if not name.startswith("_deltasplit")]
        quoted = lambda name: "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"  # noqa: E731
        return _spelt(
            self.query(f"SELECT {', '.join(form.format(quoted(name)) for name, form, _ in columns)} FROM $t"), columns
        )


class DeltaTarget(Target):
    def __init__(self, source, path):
        super().__init__(source)
        self.path, self.where, self.name = path, ["--to", path], f"delta.`{path}`"

    def sql(self, script):
        return sql(script.replace("$t", self.name))

    def _read(self, query):
        return pa.table(
            QueryBuilder().register("t", DeltaTable(self.path)).execute(query.replace("$t", "t")).read_all()
        )

    def query(self, query):
        return [list(row.values()) for row in self._read(query).to_pylist()]

    def edit(self, deleted, changed, added):
        self.sql(f"DELETE FROM $t WHERE id = {deleted}; UPDATE $t SET v = 'edited' WHERE id = {changed}")
        self.sql(f"INSERT INTO $t (id) VALUES ({added})")

    def drop(self):
        shutil.rmtree(self.path, ignore_errors=True)

    def leftovers(self):
        return {path.name for path in self.path.glob("_deltasplit/_job-*")}

    def rows(self, _):
        return values.of_arrow(self._read("SELECT * FROM t"))
