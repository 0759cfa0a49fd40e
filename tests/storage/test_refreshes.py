"""AWS keys that cannot be renewed for a while, although they are still valid."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from support.cli import start
from support.delta import numbered_table
from support.stores.web import Reply, WebServer, error, xml
from support.waiting import wait_until

# Keys are renewed half-way through so short a life.
LIFE = timedelta(seconds=20)
ACTION = "AssumeRoleWithWebIdentity"


class FailingIssuer(WebServer):
    """Both STS and a container's agent. After its first answer it gives `fault`, for as long as that is set."""

    def __init__(self, session, fault):
        super().__init__()
        self.fault = fault
        self.granted = self.refused = 0
        self._session = session

    def handle(self, request):
        if self.granted and self.fault:
            self.refused += 1
            return self.fault
        self.granted += 1
        keys = self._session | {"Expiration": f"{datetime.now(UTC) + LIFE:%Y-%m-%dT%H:%M:%SZ}"}
        if request.method == "POST":
            return Reply(200, xml(f"{ACTION}Response", {f"{ACTION}Result": {"Credentials": keys}}))
        return Reply(200, json.dumps(keys | {"Token": keys["SessionToken"]}).encode())


@pytest.mark.parametrize(
    ("source", "fault"),
    [("container", error(503, "Unavailable")), ("web identity", error(400, "IDPCommunicationError"))],
    ids=["container", "web identity"],
)
def test_a_follower_goes_on_with_the_old_keys_and_asks_again(s3, env, tmp_path, source, fault):
    table = numbered_table(tmp_path / "t", files=1, rows_per_file=1)
    url = s3.upload(table)
    (tmp_path / "token").write_text("pod-token")

    def assert_follows(number):
        [add] = table.append({"id": [number], "text": ["new"]})
        for path in (table.file_path(add), table.commit_path(table.version)):
            s3.put(f"table/{path.relative_to(table.path)}", path.read_bytes())
        line = client.stdout.readline()
        assert line, client.stderr
        assert json.loads(line)["id"] == number

    def while_running(condition, what):
        wait_until(lambda: condition() or client.process.poll() is not None, what)
        assert client.process.poll() is None, client.stderr

    with FailingIssuer(s3.temporary_credentials(), fault) as issuer:
        variables = {
            "container": {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{issuer.url}/credentials"},
            "web identity": {
                "AWS_ENDPOINT_URL_STS": issuer.url,
                "AWS_ROLE_ARN": "arn:aws:iam::000000000000:role/reader",
                "AWS_WEB_IDENTITY_TOKEN_FILE": tmp_path / "token",
            },
        }[source] | {"AWS_ENDPOINT_URL_S3": s3.endpoint, "AWS_EC2_METADATA_SERVICE_ENDPOINT": issuer.url}
        follow = ["--format", "ndjson", "--follow", "--poll-interval", "100ms"]
        with start("scan", url, *follow, env=env | variables) as client:
            assert json.loads(client.stdout.readline())["id"] == 0
            while_running(lambda: issuer.refused, "a renewal to fail")
            assert_follows(1)
            issuer.fault = None
            while_running(lambda: issuer.granted > 1, "another renewal")
            assert_follows(2)
