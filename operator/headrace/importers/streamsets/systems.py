"""The Connections that stages need. A Connection has no parameters, so their values are put in."""

import re
from urllib.parse import parse_qsl, unquote, urlsplit

from headrace.api.model import Json
from headrace.importers import jdbc
from headrace.importers.credentials import Scrubber, is_credential, is_secret_name
from headrace.importers.draft import Credential
from headrace.importers.streamsets.chain import Chain
from headrace.importers.streamsets.options import Options
from headrace.translate import GapError
from headrace.translate.quoting import escaped

_BLANKED = Credential(origin="what the export left blank")
_AWS_REGION = re.compile(r"(US|EU|AP|SA|CA|ME|AF|CN)(_[A-Z]+)+_[0-9]")


def _is_in_control_hub(options: Options) -> bool:
    return options.fixed("connectionSelection", "snowflakeConnectionSelection") not in ("", "MANUAL")


def _require_details(options: Options) -> None:
    if _is_in_control_hub(options):
        raise GapError("its connection is kept in Control Hub, and the export does not hold it")


def volume(chain: Chain) -> str | None:
    return chain.setting.migration.local_disk(chain.setting.volume, chain.remark)


def database(chain: Chain) -> tuple[str, jdbc.Database]:
    options = chain.options
    _require_details(options)
    options.refuse("initialQuery", "useSSHTunneling")
    url = options.address("connectionString")
    if not url and (host := options.address("hostname")):
        url = f"jdbc:mysql://{host}:{options.address('port') or 3306}"
    found = jdbc.database(url, _encryption(options) | options.pairs("driverProperties"))
    config = {**found.config, "user": options.address("username") or found.config["user"]}
    if found.type == "mysql" and not config["database"]:
        config["database"] = "information_schema"
        chain.remark("its URL names no database, so the Connection has information_schema")
    if found.ignored:
        chain.remark(f"these properties of the driver are left out: {', '.join(found.ignored)}")
    options.pass_over(r"useCredentials|readOnly|autoCommit|[iI]solation|driverClassName|connectionTestQuery")
    password = options.credential("password") or (Credential(found.password) if found.password else _BLANKED)
    title = f"{found.type} {found.config['database'] or config['host']}"
    return chain.setting.migration.connection(title, found.type, config, {"password": password}), found


def _encryption(options: Options) -> dict[str, str]:
    """The stage's own options for it, as properties of the driver."""
    modes = {
        "DISABLED": "disable",
        "REQUIRED": "require",
        "VERIFY_CA": "verify-ca",
        "VERIFY_FULL": "verify-full",
    }
    if mode := options.choice("sslMode", modes):
        return {"sslmode": mode}
    return {"ssl": "true"} if options.flag("useSsl") else {}


def snowflake(chain: Chain) -> str:
    options = chain.options
    _require_details(options)
    options.refuse("customUrl", "customSnowflakeRegion")
    region = options.fixed("snowflakeRegion")
    if region and not _AWS_REGION.fullmatch(region):
        raise GapError(f"the account's identifier in the region {region} is not known")
    suffix = "" if region in ("", "US_WEST_2") else "." + _region(region)
    config = {name: options.address(name) or None for name in ("user", "database", "warehouse")}
    config["account"] = (account := options.address("account")) + suffix
    config["role"] = options.address("customSnowflakeRole") if options.flag("useSnowflakeRole") else None
    secrets = {"password": options.credential("password") or _BLANKED}
    return chain.setting.migration.connection(f"snowflake {account}", "snowflake", config, secrets)


def _region(name: str) -> str:
    return name.lower().replace("_", "-")


def aws(chain: Chain, type_: str, title: str, config: dict[str, Json]) -> str:
    options = chain.options
    options.refuse("isAssumeRole", "useProxy", "useCustomerSSEKey", "useSSE")
    region, endpoint = options.fixed("region"), options.address("endpoint")
    is_named = bool(_AWS_REGION.fullmatch(region)) and options.flag("useRegion", default=True)
    config = {**config, "region": _region(region) if is_named else None}
    if endpoint and not _AWS_REGION.fullmatch(region):
        config["endpoint"] = endpoint if "://" in endpoint else f"https://{endpoint}"
    names = {"accessKeyId": "awsAccessKeyId", "secretAccessKey": "awsSecretAccessKey"}
    secrets = {option: options.credential(name, option) for option, name in names.items()}
    has_keys = options.fixed("credentialMode") == "WITH_CREDENTIALS" or any(secrets.values())
    if _is_in_control_hub(options):
        chain.remark("its connection is kept in Control Hub; check the Connection's region and credentials")
    options.pass_over(r"awsConfig|[pP]roxy|sseConfig|signingRegion|s3Config\.delimiter")
    keys = {option: each or _BLANKED for option, each in secrets.items() if has_keys}
    return chain.setting.migration.connection(title, type_, config, keys)


def bucket(chain: Chain) -> tuple[str, str]:
    """The Connection, and the folder within it. A bucket's name is sometimes given with a folder."""
    name, _, folder = chain.options.address("bucket", "bucketTemplate").partition("/")
    addressing = "Path" if chain.options.flag("usePathAddressModel") else None
    connection = aws(chain, "s3", name, {"bucket": name, "addressing": addressing})
    parts = (escaped(folder), chain.options.template("commonPrefix", "folder"))
    return connection, "/".join(each.strip("/") for each in parts if each.strip("/"))


def kafka(chain: Chain, properties: dict[str, str]) -> str:
    options = chain.options
    _require_details(options)
    protocol = properties.pop("security.protocol", "") or options.fixed("securityOption")
    mechanism = properties.pop("sasl.mechanism", "") or options.fixed("saslMechanism").replace("_", "-")
    login = dict(re.findall(r"""(\w+)=["']([^"']*)""", properties.pop("sasl.jaas.config", "")))
    brokers = [each.strip() for each in options.address("metadataBrokerList", "brokerURI").split(",")]
    config: dict[str, Json] = {"brokers": brokers, "tls": "SSL" in protocol}
    if is_sasl := "SASL" in protocol:
        if mechanism in ("", "GSSAPI") or "username" not in login:
            raise GapError("it logs in by Kerberos, or with settings that the export does not hold")
        config |= {"saslMechanism": mechanism, "username": login["username"]}
    if properties:
        chain.remark(f"these properties of the client are left out: {', '.join(properties)}")
    options.pass_over("zookeeperConnect|securityConfig|userPrincipal")
    secrets = {"password": Credential(login.get("password"))} if is_sasl else {}
    return chain.setting.migration.connection(
        f"kafka {brokers[0].partition(':')[0]}", "kafka", config, secrets
    )


def amqp(chain: Chain) -> str:
    options = chain.options
    found = re.fullmatch(
        r"(amqps?)://(?:([^:@]*):?(.*)@)?([\w.-]+)(?::(\d+))?(?:/(.*))?", options.address("uri")
    )
    if not found:
        raise GapError("its URI does not name one broker")
    scheme, user, password, host, port, path = found.groups()
    config = {
        "host": host,
        "port": int(port) if port else None,
        "virtualHost": unquote(path or "/"),
        "username": options.address("username") or unquote(user or "guest"),
        "tls": scheme == "amqps",
    }
    secret = options.credential("password") or (Credential(unquote(password)) if password else _BLANKED)
    options.pass_over("useCredentials|advanced|tlsConfig")
    return chain.setting.migration.connection(f"amqp {host}", "amqp", config, {"password": secret})


def http(chain: Chain) -> dict[str, Json]:
    """The options connection, path and query of a stage."""
    options = chain.options
    options.refuse("useOAuth2", "useProxy", "tlsEnabled")
    url = options.address("resourceUrl")
    try:
        parts = urlsplit(url)
    except ValueError:
        raise GapError("its URL is not one") from None
    config: dict[str, Json] = {}
    secrets = _header_secrets(options, config)
    if options.only("authType", "NONE", "BASIC", "UNIVERSAL") != "NONE":
        config["username"] = options.address("basicAuth.username")
        secrets["password"] = options.credential("basicAuth.password") or _BLANKED
    query = dict(parse_qsl(parts.query, keep_blank_values=True))
    stage: dict[str, Json] = {}
    if (
        Scrubber(options.parameters.hidden).text(url) != url
        or any(map(is_secret_name, query))
        or parts.username
    ):
        secrets["url"] = Credential(url)
    else:
        config["url"] = f"{parts.scheme}://{parts.netloc}"
        stage = {
            "path": escaped(unquote(parts.path)) or None,
            "query": {k: escaped(v) for k, v in query.items()},
        }
    options.pass_over(r"client\.|ActionConfig|errorResponseField|timeZoneID|defaultRequestContentType")
    name = chain.setting.migration.connection(parts.hostname or "http", "http", config, secrets)
    return {"connection": name, **stage}


def _header_secrets(options: Options, config: dict[str, Json]) -> dict[str, Credential]:
    secrets: dict[str, Credential] = {}
    secure = options.entries("secureHeaders")
    for each in (*options.entries("headers"), *secure):
        name = each.fixed("key")
        if not is_credential(name, each.written("value")) and each not in secure:
            config.setdefault("headers", {})[name] = each.fixed("value")
        elif secrets:
            raise GapError("it has more than one header with a credential")
        else:
            config["apiKeyHeader"], secrets["apiKey"] = name, each.credential("value") or _BLANKED
    return secrets
