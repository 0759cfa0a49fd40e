"""A metastore's tables as Spark's own code writes and reads them. Delta's jars are not needed for that."""

import re


class SparkEntries:
    def __init__(self, spark, url):
        self._spark, self._jvm = spark, spark._jvm
        self._catalog = spark._jsparkSession.sharedState().externalCatalog()
        settings = self._jvm.org.apache.hadoop.hive.conf.HiveConf()
        settings.set("hive.metastore.uris", url)
        self._client = self._jvm.org.apache.hadoop.hive.metastore.HiveMetaStoreClient(settings)

    def register(self, database, name, location, is_external):
        """With what Delta hands Spark: the provider, the location, and neither a schema nor properties."""
        spark_sql, some = self._jvm.org.apache.spark.sql, self._jvm.scala.Some
        self._spark.sql(f"CREATE TABLE {database}.model (n INT) USING json LOCATION '{location}/_model'")
        model = self._catalog.getTable(database, "model")
        self._spark.sql(f"DROP TABLE {database}.model")
        kinds = spark_sql.catalyst.catalog.CatalogTableType
        uri = self._jvm.org.apache.hadoop.fs.Path(f"file:{location}").toUri()
        table = _copy(
            model,
            identifier=_copy(model.identifier(), table=name),
            tableType=kinds.EXTERNAL() if is_external else kinds.MANAGED(),
            storage=_copy(spark_sql.catalyst.catalog.CatalogStorageFormat.empty(), locationUri=some(uri)),
            schema=spark_sql.types.StructType(),
            provider=some("delta"),
            tracksPartitionsInCatalog=True,
        )
        self._catalog.createTable(table, False)

    def seen_by_spark(self, database, name):
        table = self._catalog.getTable(database, name)
        return table.provider().get(), table.location().getPath()

    def stored(self, database, name):
        """Every field, but for the values that depend on who wrote it and when."""
        table = self._client.getTable(database, name)
        table.setOwner("")
        table.setCreateTime(0)
        for key in ("transient_lastDdlTime", "spark.sql.create.version"):
            assert table.getParameters().put(key, "")
        return sorted(re.split(r", |[(){}]", table.toString()))


def _copy(case, **changes):
    """Scala's `copy`, whose named arguments Python cannot give."""
    names = [case.productElementName(at) for at in range(case.productArity())]
    assert set(changes) <= set(names)
    return case.copy(*(changes[name] if name in changes else case.productElement(at) for at, name in enumerate(names)))
