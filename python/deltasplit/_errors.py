"""The exceptions, which mirror the binary's exit statuses."""


class Error(Exception):
    """A read or a job failed. The base of this package's exceptions."""

    __module__ = "deltasplit"


class RequestError(Error):
    """The request is wrong or not allowed, so repeating it will not help."""

    __module__ = "deltasplit"


class UnavailableError(Error):
    """No server answered in time, or the cluster is busy. Try again later."""

    __module__ = "deltasplit"
