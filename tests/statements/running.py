"""Runs statements, and looks at what they have done."""

from support.cli import run

NO_RETENTION_CHECK = "SET spark.databricks.delta.retentionDurationCheck.enabled = false"


def sql(script, *flags, **options):
    """The rows of its results, as dictionaries."""
    return run("sql", script, "--format", "ndjson", *flags, **options).rows()


def tuples(query, *flags):
    return sorted((tuple(row.values()) for row in sql(query, *flags)), key=repr)


def operations(table, *flags):
    """The oldest first."""
    return [row["operation"] for row in sql(f"DESCRIBE HISTORY {table}", *flags)][::-1]


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}
