"""A real Spark, in local mode and on loopback."""

import re
import subprocess
import sys
from contextlib import contextmanager

import pytest
from pyspark import SparkContext
from pyspark.sql import SparkSession

from support.services import find, unavailable


def java_home():
    java = find("java")
    settings = subprocess.run([java, "-XshowSettings:properties", "-version"], capture_output=True, text=True).stderr
    if int(re.search(r"java.specification.version = (\d+)", settings)[1]) < 17:
        unavailable(f"Spark needs Java 17 or later, and {java} is older")
    return re.search(r"java.home = (.+)", settings)[1]


@contextmanager
def spark_session(folder, master, settings, variables=None):
    """`variables` are for Spark's Python workers."""
    variables = {
        "JAVA_HOME": java_home(),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "localhost",
        "SPARK_LOCAL_DIRS": folder,
        "PYSPARK_PYTHON": sys.executable,
        **(variables or {}),
    }
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        **settings,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("SPARK_HOME", raising=False)
        for name, value in variables.items():
            patch.setenv(name, str(value))
        session = SparkSession.builder.master(master).config(map=settings).getOrCreate()
    try:
        yield session
    finally:
        session.stop()
        # The JVM ends when its standard input does. The next session in this process starts another.
        gateway, SparkContext._gateway, SparkContext._jvm = SparkContext._gateway, None, None
        gateway.shutdown()
        gateway.proc.stdin.close()
        gateway.proc.wait()
