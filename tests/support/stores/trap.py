"""A bucket that strikes the server which makes a chosen request, as the kernel would for lack of memory."""

from support.stores.gcs import Gcs


class Trap(Gcs):
    """A request for which `is_lethal` is true gets no reply, and `strike` is called with its sender's name."""

    def __init__(self):
        super().__init__()
        self.disarm()

    def env(self, name):
        """The variables for a process that works here. Its token is its name."""
        self.bearer_tokens.add(name)
        return {"GOOGLE_BASE_URL": self.endpoint, "GOOGLE_BEARER_TOKEN": name}

    def arm(self, is_lethal, strike):
        self._armed = is_lethal, strike

    def disarm(self):
        self.arm(lambda request: False, None)

    def handle(self, request):
        is_lethal, strike = self._armed
        if not is_lethal(request):
            return super().handle(request)
        strike(request.bearer)
        return None


def reads_a_commit(request):
    """Of the table that `upload` names by default."""
    return "/table/_delta_log/" in request.path and request.path.endswith(".json")
