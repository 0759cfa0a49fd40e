"""Runs one statement."""

from support.cli import run


def rows(statement, *flags, **options):
    """As tuples, in the order in which they came."""
    table = run("sql", statement, "--format", "arrow", *flags, **options).arrow()
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def refusal(statement, *flags, **options):
    """The message of a statement that must fail. It comes on standard input, which takes any length."""
    result = run("sql", "-", "--format", "arrow", *flags, stdin=statement.encode(), code=None, **options)
    assert result.code in (1, 2), result.stderr
    return result.stderr
