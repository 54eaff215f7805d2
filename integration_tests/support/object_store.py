"""An S3-compatible server on loopback: SeaweedFS, which checks each request's signature."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

import pytest

from integration_tests.support.daemons import Daemon, listens
from integration_tests.support.postgres import free_port

HADOOP_AWS = "org.apache.hadoop:hadoop-aws:3.4.2"
BUCKET, KEY, SECRET = "lake", "dummy-key", "dummy-secret-for-tests"


class ObjectStore:
    def __init__(self, folder: Path) -> None:
        if not shutil.which("weed"):
            pytest.skip("SeaweedFS is not installed: weed was not found (conda-forge has it as seaweedfs)")
        self._folder, self._port = folder, free_port()
        self._server: Daemon | None = None
        self.endpoint = f"http://127.0.0.1:{self._port}"
        self.storage_options = {
            "key": KEY,
            "secret": SECRET,
            "endpoint_url": self.endpoint,
            "client_kwargs": {"region_name": "us-east-1"},
        }
        #: No credentials. Should Hadoop miss those, it must fail, and not look for AWS or for an instance's role.
        self.spark_conf = {
            "spark.hadoop.fs.s3a.endpoint": self.endpoint,
            "spark.hadoop.fs.s3a.endpoint.region": "us-east-1",
            "spark.hadoop.fs.s3a.aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        }
        login = {"access.key": KEY, "secret.key": SECRET, "path.style.access": "true"}
        # It wins over the session token that Unity Catalog hands out, which this store does not know.
        login[f"bucket.{BUCKET}.aws.credentials.provider"] = "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider"
        #: For a server that has credentials of its own.
        self.spark_login = self.spark_conf | {f"spark.hadoop.fs.s3a.{key}": value for key, value in login.items()}

    def start(self) -> None:
        login = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (self._folder / "s3.json").write_text(json.dumps({"identities": [login]}))
        ports = {f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer") for kind in ("", ".grpc")}
        flags = {
            **ports,
            "s3.port": self._port,
            "s3.port.grpc": free_port(),
            "s3.port.iceberg": 0,
            "s3.config": "s3.json",
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "dir": ".",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 32,
            "volume.minFreeSpace": "200MiB",
        }
        self._server = Daemon(self._folder, ["weed", "server", "-s3", *(f"-{k}={v}" for k, v in flags.items())])
        self._server.wait_until(lambda: listens(self._port))
        self.files.mkdir(BUCKET)

    def close(self) -> None:
        if self._server:
            self._server.kill()

    @property
    def files(self):
        import s3fs

        return s3fs.S3FileSystem(**self.storage_options, use_listings_cache=False)

    def connection(self, folder: str) -> dict:
        return {"path_prefix": f"s3a://{BUCKET}/{folder}", "storage_options": self.storage_options}

    def put(self, path: str, content: bytes) -> None:
        self.files.pipe_file(f"{BUCKET}/{path}", content)

    def names(self, folder: str) -> list[str]:
        """Of the files below it."""
        root = f"{BUCKET}/{folder}/"
        return sorted(path.removeprefix(root) for path in self.files.find(root) if not path.endswith("/"))
