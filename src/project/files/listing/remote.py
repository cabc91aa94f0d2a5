"""Turns a URL and its credentials into an fsspec filesystem and a path in it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from dlt.common.configuration import resolve_configuration
from dlt.common.configuration.specs import SFTPCredentials
from dlt.common.storages import FilesystemConfiguration, fsspec_from_config
from fsspec import AbstractFileSystem

from project.errors import RunError, UsageError, suggest

EXTRAS = {
    "s3": "s3",
    "gs": "gcs",
    "gcs": "gcs",
    "az": "azure",
    "abfs": "azure",
    "abfss": "azure",
    "sftp": "sftp",
    "sharepoint": "sharepoint",
    "msgd": "sharepoint",
}
Connection = tuple[AbstractFileSystem, str]


def connect(url: str, credentials: Mapping[str, Any]) -> Connection:
    scheme = urlsplit(url).scheme
    if scheme not in EXTRAS:
        raise UsageError(f"the files source cannot read {scheme}://", suggest(scheme, EXTRAS))
    return {"sftp": _sftp, "sharepoint": _sharepoint}.get(EXTRAS[scheme], _bucket)(url, credentials)


def _bucket(url: str, credentials: Mapping[str, Any]) -> Connection:
    given = {"bucket_url": url, "credentials": dict(credentials) or None}
    return fsspec_from_config(
        resolve_configuration(
            FilesystemConfiguration(), sections=("sources",), explicit_value=given
        )
    )


def _sftp(url: str, credentials: Mapping[str, Any]) -> Connection:
    import paramiko  # type: ignore[import-untyped]
    from fsspec.implementations.sftp import SFTPFileSystem

    address = urlsplit(url)
    given = {"sftp_" + key.removeprefix("sftp_"): value for key, value in credentials.items()}
    known_hosts = Path(given.pop("sftp_known_hosts", "~/.ssh/known_hosts")).expanduser()

    class KnownHostsOnly(paramiko.MissingHostKeyPolicy):
        """fsspec reads no known_hosts file, and trusts whoever answers."""

        def missing_host_key(self, client: Any, hostname: str, key: paramiko.PKey) -> None:
            if not paramiko.HostKeys(str(known_hosts) if known_hosts.exists() else None).check(
                hostname, key
            ):
                raise RunError(
                    f"the host key of {hostname} ({key.fingerprint}) is not in {known_hosts}",
                    "If the server's owner confirms that fingerprint, add this line to the file, "
                    f"or name another file in `credentials.sftp_known_hosts`:\n"
                    f"{hostname} {key.get_name()} {key.get_base64()}",
                )

    login = resolve_configuration(
        SFTPCredentials(), sections=("sources",), explicit_value={"sftp_timeout": 30.0, **given}
    ).to_fsspec_credentials()
    for key in ("port", "username", "password"):
        if value := getattr(address, key):
            login[key] = unquote(value) if isinstance(value, str) else value
    fs = SFTPFileSystem(
        address.hostname,
        host_key_policy=KnownHostsOnly,
        skip_instance_cache=True,
        **{key: value for key, value in login.items() if value is not None},
    )
    return fs, address.path or "."


def _sharepoint(url: str, credentials: Mapping[str, Any]) -> Connection:
    from project.files.listing.sharepoint import open_library

    return open_library(url, credentials)
