"""Azure's accounts: the one that a URL names, and those that take no batches of deletes, as OneLake does not."""

import json

import pytest

from support.cli import ids, run
from support.folders import assert_same_rows
from support.stores.azure import ACCOUNT, CONTAINER
from support.stores.bucket import flags, independent_read
from support.stores.proxy import Interceptor
from support.stores.web import Reply

OTHER = "otheraccount"


def root(account, scheme="abfss", service="dfs"):
    return f"{scheme}://{CONTAINER}@{account}.{service}.localhost"


def with_sas(azure):
    """A request signed with a key names its account, so the service itself would notice the mistake."""
    return azure.location() | {"azure_storage_sas_token": azure.sas("rwdl")}


@pytest.fixture(params=["connection string", "variables", "options"])
def access(request, azure, env):
    """The flags and the variables that give one account its endpoint."""
    connection = f"AccountName={ACCOUNT};SharedAccessSignature={azure.sas('rwdl')};BlobEndpoint={azure.endpoint}"
    return {
        "connection string": ([], env | {"AZURE_STORAGE_CONNECTION_STRING": connection}),
        "variables": ([], env | {name.upper(): value for name, value in with_sas(azure).items()}),
        "options": (flags("--storage-option", with_sas(azure)), env),
    }[request.param]


@pytest.mark.parametrize(("scheme", "service"), [("abfss", "dfs"), ("wasbs", "blob")])
def test_a_table_of_another_account_is_not_read_from_ours(azure, access, small, scheme, service):
    options, env = access
    azure.upload(small)
    assert len(ids(f"{root(ACCOUNT, scheme, service)}/table", *options, env=env)) == 200
    azure.requests.clear()
    result = run("scan", f"{root(OTHER, scheme, service)}/table", *options, env=env, code=None)
    assert (result.code in (1, 2), result.stdout, azure.requests) == (True, b"", [])
    assert OTHER in result.stderr


@pytest.mark.parametrize("flag", ["--output", "--state"])
def test_nothing_for_another_account_is_written_to_ours(azure, access, small, flag):
    options, env = access
    result = run("scan", small, flag, f"{root(OTHER)}/out/", *options, env=env, code=None)
    assert (result.code in (1, 2), azure.requests) == (True, [])
    assert OTHER in result.stderr


def test_a_cluster_that_has_opened_our_account_still_refuses_another(azure, env, small, servers):
    options = flags("--storage-option", with_sas(azure))
    coordinator = servers.coordinator(*options, workers=[servers.worker(*options, env=env)], env=env)
    cluster = ["--coordinator", coordinator.url]
    azure.upload(small)
    assert len(ids(f"{root(ACCOUNT)}/table", *cluster, env=env)) == 200
    result = run("scan", f"{root(OTHER)}/table", *cluster, env=env, code=None)
    assert (result.code in (1, 2), result.stdout) == (True, b"")
    assert OTHER in result.stderr


@pytest.fixture(params=["onelake", ACCOUNT])
def without_batches(request, azure):
    """The flags for an account whose service refuses a Blob Batch."""
    refusal = Reply(400, json.dumps({"error": {"code": "BadRequest", "message": "No batches here"}}).encode())
    azure.bearer_tokens.add("entra-token")
    with Interceptor(azure.endpoint, lambda request: request.query.get("comp") == "batch" and refusal) as proxy:
        account = {"azure_storage_account_name": request.param, "azure_storage_endpoint": proxy.url}
        yield flags("--storage-option", account | {"azure_storage_token": "entra-token"})


def test_an_overwrite_removes_the_old_parts_one_by_one(azure, without_batches, env, small):
    export = ["scan", small, "--output", f"{azure.root}/out/", "--split-files", 1, *without_batches]
    run(*export, "--where", "id >= 50", env=env)
    run(*export, "--mode", "overwrite", env=env)
    assert_same_rows(azure.output("out"), independent_read(small))
    assert azure.files("out/_deltasplit/_staged") == {}


def test_delta_output_leaves_no_staged_copy(azure, without_batches, env, small):
    output = ["--format", "delta", "--output", f"{azure.root}/out/"]
    run("scan", small, *output, "--split-files", 1, *without_batches, env=env)
    assert sum(content.startswith(b"PAR1") for content in azure.files("out").values()) == len(small.adds)


def test_a_state_drops_its_old_entries(azure, without_batches, env, small):
    batches = ["--state", f"{azure.root}/state", "--max-files-per-trigger", 1]
    assert len(ids(small, *batches, *without_batches, env=env)) == 200
    assert len(azure.files("state")) == 1
