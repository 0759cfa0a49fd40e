"""A program that copies tables to the S3 server, unless it has them: ENDPOINT TABLE..."""

import sys
from pathlib import Path

from pyarrow import fs

from speed.environment import ACCESS_KEY, REGION, SECRET_KEY
from speed.workloads import BUCKET


def main(endpoint: str, tables: list[Path]) -> None:
    s3 = fs.S3FileSystem(
        access_key=ACCESS_KEY,
        secret_key=SECRET_KEY,
        region=REGION,
        endpoint_override=endpoint,
        allow_bucket_creation=True,
        allow_delayed_open=True,
    )
    s3.create_dir(BUCKET)
    for table in tables:
        # The log goes last, so a table that has its log is whole.
        files = [*sorted(table.glob("*.parquet")), *sorted(table.glob("_delta_log/*"))]
        keys = [f"{BUCKET}/{file.relative_to(table.parent)}" for file in files]
        if not s3.get_file_info(keys[-1]).is_file:
            print(f"uploading {table.name}", flush=True)
            for file, key in zip(files, keys, strict=True):
                with s3.open_output_stream(key, compression=None) as stream:
                    stream.write(file.read_bytes())


if __name__ == "__main__":
    main(sys.argv[1], [Path(table) for table in sys.argv[2:]])
