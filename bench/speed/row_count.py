"""A program that prints how many rows DuckDB gives for the query on standard input."""

import sys

import duckdb

if __name__ == "__main__":
    db = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    db.execute("SET enable_progress_bar = false")
    [(rows,)] = db.execute(f"SELECT count(*) FROM ({sys.stdin.read()})").fetchall()
    print(rows)
