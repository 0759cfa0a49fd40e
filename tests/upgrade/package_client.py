"""A program that uses whichever Python package is on its path: package_client.py TABLE FOLDER [COORDINATOR]"""

import sys
from pathlib import Path

import pyarrow.parquet as pq

import deltasplit


def main(table, folder, *coordinators):
    print(Path(deltasplit.__file__).parents[1])
    for via in ("workers", "coordinator"):
        client = deltasplit.Client(coordinators, via=via)
        pq.write_table(client.scan(table, where="id >= 10", split_files=5).to_table(), f"{folder}/{via}.parquet")
    assert client.submit(table, f"{folder}/export").wait()["state"] == "succeeded"
    assert client.submit(table, f"{folder}/delta", format="delta").wait()["committed_version"] == 0
    try:
        client.scan(table, columns=["absent"])
    except deltasplit.RequestError:
        return None
    return "an unknown column was accepted"


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
