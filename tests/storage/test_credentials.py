"""Each way of proving who we are. Every store checks what it is shown."""

import json
import os
import subprocess
import time

import pytest

from support.cli import run
from support.folders import assert_same_rows
from support.stores.azure import ACCOUNT
from support.stores.bucket import flags, independent_read
from support.stores.identity import Issuer, program_printing
from support.stores.web import xml


@pytest.fixture
def assert_copies(env, small):
    """Copies a table within a store, which takes every kind of request."""

    def check(store, variables=None, options=None):
        variables = env | {name.upper(): value for name, value in (variables or {}).items()}
        access = flags("--storage-option", options or {})
        run("scan", store.upload(small), "--output", f"{store.root}/out/", *access, env=variables)
        assert_same_rows(store.output("out"), independent_read(small))

    return check


def written(path, text):
    path.write_text(text)
    return path


def test_the_environment(store, assert_copies):
    assert_copies(store, store.options())


def test_options_beat_the_environment(store, assert_copies):
    assert_copies(store, store.options(secret=store.wrong_secret), store.options())


def test_an_unknown_option_is_refused_without_its_value(env, small):
    result = run("scan", small, "--storage-option", "aws_secrt_access_key=hunter2", env=env, code=2)
    assert "aws_secrt_access_key" in result.stderr
    assert "hunter2" not in result.stderr


def test_s3_without_credentials_says_what_to_set(s3, env, small):
    result = run("scan", s3.upload(small), env=env | {"AWS_ENDPOINT_URL": s3.endpoint}, code=None)
    assert result.code in (1, 2)
    assert "AWS_PROFILE" in result.stderr


@pytest.mark.parametrize("given_as", ["variables", "options"])
def test_s3_session_token(s3, assert_copies, given_as):
    session = s3.temporary_credentials()
    settings = s3.options() | {
        "aws_access_key_id": session["AccessKeyId"],
        "aws_secret_access_key": session["SecretAccessKey"],
        "aws_session_token": session["SessionToken"],
    }
    assert_copies(s3, **{given_as: settings})


def test_s3_keys_in_options_leave_out_the_environments_session_token(s3, assert_copies):
    assert_copies(s3, {"AWS_SESSION_TOKEN": "another-session"}, s3.options())


@pytest.mark.parametrize("given_as", ["variables", "options"])
def test_s3_profile(s3, assert_copies, tmp_path, given_as):
    keys = "[{}]\naws_access_key_id = {}\naws_secret_access_key = {}\n"
    credentials = keys.format("default", "wrong", "wrong") + keys.format("lake", s3.access_key, s3.secret)
    config = f"[profile lake]\nregion = us-east-1\nendpoint_url = {s3.endpoint}\n"
    variables = {
        "AWS_REGION": None,
        "AWS_SHARED_CREDENTIALS_FILE": written(tmp_path / "credentials", credentials),
        "AWS_CONFIG_FILE": written(tmp_path / "config", config),
    }
    if given_as == "variables":
        assert_copies(s3, variables | {"AWS_PROFILE": "lake"})
    else:
        others = {"AWS_ACCESS_KEY_ID": "wrong", "AWS_SECRET_ACCESS_KEY": "wrong"}
        assert_copies(s3, variables | others, {"aws_profile": "lake"})


def test_s3_credential_process(s3, assert_copies, tmp_path):
    program = program_printing(tmp_path / "login", {"Version": 1} | s3.temporary_credentials())
    config = written(tmp_path / "config", f"[default]\ncredential_process = {program}\n")
    assert_copies(s3, {"AWS_CONFIG_FILE": config, "AWS_ENDPOINT_URL": s3.endpoint})


def test_s3_web_identity(s3, assert_copies, tmp_path):
    role, action = "arn:aws:iam::000000000000:role/reader", "AssumeRoleWithWebIdentity"
    answer = xml(f"{action}Response", {f"{action}Result": {"Credentials": s3.temporary_credentials()}})
    with Issuer("/", {"Action": action, "RoleArn": role, "WebIdentityToken": "pod-token"}, answer) as sts:
        variables = {
            "AWS_ENDPOINT_URL_S3": s3.endpoint,
            "AWS_ENDPOINT_URL_STS": sts.url,
            "AWS_ROLE_ARN": role,
            "AWS_WEB_IDENTITY_TOKEN_FILE": written(tmp_path / "token", "pod-token"),
        }
        assert_copies(s3, variables)


def test_s3_container_credentials(s3, assert_copies):
    session = s3.temporary_credentials()
    with Issuer("/credentials", {"authorization": "task-token"}, session | {"Token": session["SessionToken"]}) as agent:
        variables = {
            "AWS_ENDPOINT_URL": s3.endpoint,
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{agent.url}/credentials",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN": "task-token",
        }
        assert_copies(s3, variables)


@pytest.mark.parametrize("variable", ["GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_SERVICE_ACCOUNT"])
def test_gcs_service_account(gcs, assert_copies, tmp_path, variable):
    key = subprocess.check_output(["openssl", "genpkey", "-algorithm", "RSA"], text=True, stderr=subprocess.DEVNULL)
    modulus = subprocess.check_output(["openssl", "rsa", "-noout", "-modulus"], input=key, text=True)
    gcs.service_accounts["reader@example.invalid"] = int(modulus.removeprefix("Modulus="), 16)
    account = {
        "type": "service_account",
        "client_email": "reader@example.invalid",
        "private_key_id": "1",
        "private_key": key,
    }
    assert_copies(gcs, {variable: written(tmp_path / "key.json", json.dumps(account)), "GOOGLE_BASE_URL": gcs.endpoint})


def test_gcs_attached_service_account(gcs, assert_copies):
    path = "/computeMetadata/v1/instance/service-accounts/default/token"
    with Issuer(path, {"metadata-flavor": "Google"}, {"access_token": gcs.secret, "expires_in": 3600}) as issuer:
        assert_copies(gcs, {"GCE_METADATA_HOST": issuer.url.removeprefix("http://"), "GOOGLE_BASE_URL": gcs.endpoint})


@pytest.fixture
def entra_token(azure):
    azure.bearer_tokens.add("entra-token")
    return "entra-token"


def test_azure_connection_string(azure, assert_copies):
    connection = f"AccountName={ACCOUNT};AccountKey={azure.secret};BlobEndpoint={azure.endpoint};"
    assert_copies(azure, {"AZURE_STORAGE_CONNECTION_STRING": connection})


def test_azure_sas(azure, assert_copies):
    assert_copies(azure, azure.location() | {"AZURE_STORAGE_SAS_TOKEN": f"?{azure.sas('rwdl')}"})


def test_azure_sas_in_an_option_beats_a_key_in_the_environment(azure, assert_copies):
    assert_copies(azure, azure.options(secret=azure.wrong_secret), {"azure_storage_sas_token": azure.sas("rwdl")})


def test_azure_output_uses_its_own_sas_and_not_the_tables_token(azure, env, small):
    azure.bearer_tokens.add("for-tables")
    access = flags("--storage-option", azure.location() | {"azure_storage_token": "for-tables"})
    access += flags("--output-option", azure.location() | {"azure_storage_sas_token": azure.sas("rwdl")})
    run("scan", azure.upload(small), "--output", f"{azure.root}/out/", *access, env=env)
    assert_same_rows(azure.output("out"), independent_read(small))
    assert {request.bearer for request in azure.requests if request.method == "PUT"} == {None}


def test_azure_bearer_token(azure, assert_copies, entra_token):
    assert_copies(azure, options=azure.location() | {"azure_storage_token": entra_token})


def test_azure_cli_is_used_once_logged_in(azure, assert_copies, entra_token, tmp_path):
    (tmp_path / ".azure").mkdir()
    written(tmp_path / ".azure/azureProfile.json", "{}")
    answer = {"accessToken": entra_token, "expiresOn": "2099-01-01 12:00:00.000000", "tokenType": "Bearer"}
    program_printing(tmp_path / "az", answer)
    assert_copies(azure, azure.location() | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"})


@pytest.mark.parametrize("proof", ["client_assertion", "client_secret"])
def test_azure_workload_identity_and_service_principal(azure, assert_copies, entra_token, tmp_path, proof):
    variables = {
        "client_assertion": {"AZURE_FEDERATED_TOKEN_FILE": written(tmp_path / "token", "proof")},
        "client_secret": {"AZURE_CLIENT_SECRET": "proof"},
    }[proof]
    answer = {"access_token": entra_token, "expires_in": 3600}
    with Issuer("/tenant/oauth2/v2.0/token", {"client_id": "app", proof: "proof"}, answer) as authority:
        variables |= {"AZURE_AUTHORITY_HOST": authority.url, "AZURE_TENANT_ID": "tenant", "AZURE_CLIENT_ID": "app"}
        assert_copies(azure, azure.location() | variables)


def test_azure_managed_identity(azure, assert_copies, entra_token):
    answer = {"access_token": entra_token, "expires_on": str(int(time.time()) + 3600)}
    with Issuer("/token", {"x-identity-header": "proof"}, answer) as issuer:
        assert_copies(
            azure, azure.location() | {"IDENTITY_ENDPOINT": f"{issuer.url}/token", "IDENTITY_HEADER": "proof"}
        )
