"""A program that prints how many bytes some columns take in a table's files: TABLE COLUMN..."""

import sys
from pathlib import Path

import pyarrow.parquet as pq


def main(table: Path, columns: list[str]) -> None:
    footers = map(pq.read_metadata, table.glob("*.parquet"))
    groups = (footer.row_group(index) for footer in footers for index in range(footer.num_row_groups))
    chunks = (group.column(index) for group in groups for index in range(group.num_columns))
    print(sum(chunk.total_compressed_size for chunk in chunks if chunk.path_in_schema in columns))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
