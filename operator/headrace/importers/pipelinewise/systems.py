"""The `db_conn` of a tap or target as a Connection. Each function returns the Connection's name."""

from headrace.api.model import Json
from headrace.importers.credentials import REMOVED, is_credential, is_secret_name
from headrace.importers.draft import Credential
from headrace.importers.pipelinewise.documents import Withheld
from headrace.importers.pipelinewise.options import Options, credential
from headrace.importers.pipelinewise.tap import Tap
from headrace.translate import GapError

_REPLICA = (
    "replica_host replica_port replica_user replica_password use_secondary secondary_host secondary_port"
)
AWS_KEYS = {
    "accessKeyId": "aws_access_key_id",
    "secretAccessKey": "aws_secret_access_key",
    "sessionToken": "aws_session_token",
}


def database(tap: Tap, type_: str, title: str, options: Options) -> str:
    if type_ == "snowflake":
        return _snowflake(tap, title, options)
    options.require("host", "user", "dbname", *options.take("port"))
    config: dict[str, Json] = {
        "host": options.text("host"),
        "port": options.number("port"),
        "database": options.text("dbname"),
        "user": options.text("user"),
    }
    secrets = options.secrets(password="password")
    if type_ == "postgres":
        config["sslMode"] = "require" if options.flag("ssl") else None
    else:
        authority = options.optional("ssl_ca")
        secrets |= options.secrets(clientCertificate="ssl_cert", clientKey="ssl_key")
        if options.flag("ssl") or authority:
            config |= {"tls": True, "caCertificate": authority, "verifyTls": bool(authority)}
    if options.take(*_REPLICA.split()):
        tap.note("all is read from host, and nothing from the replica")
    return tap.migration.connection(title, type_, config, secrets)


def _snowflake(tap: Tap, title: str, options: Options) -> str:
    options.require("account", "user", "dbname", *options.take("warehouse", "role"))
    config = {
        "account": options.text("account"),
        "user": options.text("user"),
        "database": options.text("dbname"),
        "warehouse": options.optional("warehouse"),
        "role": options.optional("role"),
    }
    secrets = options.secrets(password="password")
    if options.take("private_key", "private_key_path"):
        passphrase = options.secrets(privateKeyPassphrase="private_key_passphrase")
        secrets = {"privateKey": Credential(None, "the file that private_key names"), **passphrase}
    return tap.migration.connection(title, "snowflake", config, secrets)


def bucket(tap: Tap, title: str, options: Options, key: str) -> str:
    config = {
        "bucket": options.text(key),
        "endpoint": options.optional("aws_endpoint_url"),
        "region": options.optional("aws_region"),
    }
    secrets = options.secrets(**AWS_KEYS)
    if options.take("aws_profile") and not secrets:
        tap.note(f"aws_profile is left out: {title} is reached with the engine's own AWS identity")
    return tap.migration.connection(title, "s3", config, secrets)


def kafka(tap: Tap, options: Options) -> str:
    brokers = [each.strip() for text in options.texts("bootstrap_servers") for each in text.split(",")]
    if not any(brokers):
        raise GapError("in db_conn, bootstrap_servers is missing")
    return tap.migration.connection(tap.id, "kafka", {"brokers": list(filter(None, brokers))})


def generic(tap: Tap, title: str, options: Options) -> str:
    """For a Singer program, which can take any of its settings from a Secret."""
    secrets: dict[str, Credential] = {}
    options.take(*options.values)
    public = Options(_public(options.values, "", secrets), "db_conn")
    public.require(*public.values)
    return tap.migration.connection(title, "generic", public.values, secrets)


def _public(values: dict[str, Json], prefix: str, secrets: dict[str, Credential]) -> dict[str, Json]:
    public = {}
    for key, value in values.items():
        is_secret = _is_secret(key) or is_credential(key, value)
        if isinstance(value, dict):
            public[key] = _public(value, f"{prefix}{key}.", secrets)
        elif isinstance(value, Withheld) or (is_secret and type(value) in (str, int) and value != ""):
            secrets[prefix + key] = credential(value)
        elif isinstance(value, list) and is_secret:
            raise GapError(f"{key} is a list of credentials, and a Secret's key holds only text")
        else:
            public[key] = value
    return {key: each for key, each in public.items() if each != {} or not values[key]}


def shown(values: dict[str, Json]) -> dict[str, Json]:
    """For a gap. More names count as secret in a `db_conn` than elsewhere."""
    return {
        key: shown(each) if isinstance(each, dict) else REMOVED if _is_secret(key) else each
        for key, each in values.items()
    }


def _is_secret(key: str) -> bool:
    return is_secret_name(key) or key.lower().endswith("_key")
