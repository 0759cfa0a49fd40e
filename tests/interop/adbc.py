"""Flight SQL as a user of the ADBC driver writes it."""

from adbc_driver_flightsql import DatabaseOptions, dbapi

from interop.stock import TOKEN


def connect(lake, token=TOKEN):
    settings = {DatabaseOptions.AUTHORIZATION_HEADER.value: f"Bearer {token}"}
    return dbapi.connect(f"grpc://{lake.coordinator.address}", db_kwargs=settings, autocommit=True)


def query(connection, sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetch_arrow_table()
