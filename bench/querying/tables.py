"""Makes TPC-H's tables as Delta tables, and a catalog that names them."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from querying.workload import FILES, catalog_in
from speed.tables.delta import commit, table_header, write_file


def make(binary: Path, folder: Path, scale: float) -> None:
    generator = Path(sys.executable).with_name("tpchgen-cli")
    for name, files in FILES.items():
        parts, root = max(min(files, 3), round(files * scale)) if files > 1 else 1, folder / name
        with tempfile.TemporaryDirectory() as scratch:
            options = [f"--scale-factor={scale}", f"--parts={parts}", f"--tables={name}", f"--output-dir={scratch}"]
            subprocess.run([generator, "parquet", "--quiet", *options], check=True)
            adds = []
            for part in range(1, parts + 1):
                rows = pq.read_table(Path(scratch, name, f"{name}.{part}.parquet"))
                schema = pa.schema((f.name, pa.string() if f.type == pa.string_view() else f.type) for f in rows.schema)
                adds.append(write_file(root, part, [rows.cast(schema)]))
        commit(root, 0, table_header(root, schema) + adds)
        subprocess.run(
            [binary, "catalog", "add", name, root, "--catalog", catalog_in(folder)], check=True, capture_output=True
        )


if __name__ == "__main__":
    make(Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]))
