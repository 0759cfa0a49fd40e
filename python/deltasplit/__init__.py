"""Reads Delta Lake tables as Arrow, from a deltasplit cluster or through the local binary."""

from ._client import Client, scan
from ._errors import Error, RequestError, UnavailableError
from ._job import Job
from ._options import ReadOptions
from ._scan import Scan

__all__ = ["Client", "Error", "Job", "ReadOptions", "RequestError", "Scan", "UnavailableError", "scan"]
