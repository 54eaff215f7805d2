"""A real Unity Catalog server and a real Hive metastore, from their Maven jars."""

import json
import os
import urllib.request
from pathlib import Path
from subprocess import check_output
from xml.etree import ElementTree

import pytest

from dbt_smartlake.engine.installation import hadoop_version, spark_jars
from dbt_smartlake.engine.jars import resolve
from dbt_smartlake.errors import EngineError
from integration_tests.support.daemons import Daemon, listens
from integration_tests.support.maven import jars_of, java, properties
from integration_tests.support.object_store import BUCKET, HADOOP_AWS, KEY, SECRET, ObjectStore
from integration_tests.support.postgres import free_port

UNITY = ["io.unitycatalog:unitycatalog-server:0.8.0"]
#: Its web server, in versions that more mirrors have than those which it names.
ARMERIA = ["com.linecorp.armeria:armeria:1.40.0", "com.linecorp.armeria:armeria-prometheus1:1.36.0"]
HIVE = ["org.apache.hive:hive-standalone-metastore-server:4.0.0", "org.apache.logging.log4j:log4j-api:2.18.0"]
NOT_HADOOP = r"(?!org\.apache\.hadoop$).*"
OWN_CONNECTOR = "SMARTLAKE_TEST_UNITY_JAR"


def connector():
    """Profile keys for Unity Catalog's Spark connector. Some mirrors lack it, so a jar may be named instead."""
    if jar := os.environ.get(OWN_CONNECTOR):
        return {"jars": [jar]}
    try:
        jars_of([resolve.unity_package()], resolve.NOT_DELTA)
    except EngineError:
        pytest.skip(f"Maven does not serve {resolve.unity_package()} here, and {OWN_CONNECTOR} names no jar of it")
    return {}


class UnityCatalog:
    """Its catalogs' tables lie under `root`."""

    def __init__(self, folder: Path, authorization: str = "disable", store: ObjectStore | None = None) -> None:
        self.root, self._port = folder / "tables", free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        settings = {"storage-root.tables": (folder / "managed").as_uri(), "server.authorization": authorization}
        settings["server.external-local-roots"], options = self.root, []
        if store:  # With a session token, it hands this login out as it is, and asks no service for one.
            login = {"region": "us-east-1", "accessKey": KEY, "secretKey": SECRET, "sessionToken": "unused"}
            settings |= {f"s3.{key}.0": value for key, value in {"bucketPath": f"s3://{BUCKET}", **login}.items()}
            self.root = f"s3a://{BUCKET}/unity"
            options = [f"-Daws.endpointUrl={store.endpoint}", "-Daws.disableEc2Metadata=true"]
        properties(folder / "etc/conf/server.properties", settings)
        database = {"connection.driver_class": "org.h2.Driver", "connection.url": "jdbc:h2:mem:uc;DB_CLOSE_DELAY=-1"}
        properties(folder / "etc/conf/hibernate.properties", {f"hibernate.{k}": v for k, v in database.items()})
        jars = [*jars_of(UNITY, r"com\.linecorp\.armeria"), *jars_of(ARMERIA)]
        self._daemon = Daemon(
            folder, [*java(jars, "io.unitycatalog.server.UnityCatalogServer", *options), "--port", self._port]
        )
        self._daemon.wait_until(lambda: listens(self._port))
        command = java(jars, "io.unitycatalog.server.security.AdminTokenCommand")
        self.token = check_output(command, cwd=folder, text=True).strip() if authorization == "enable" else None

    def ask(self, path, body=None):
        data, headers = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        headers |= {"Authorization": f"Bearer {self.token}"} if self.token else {}
        request = urllib.request.Request(f"{self.url}/api/2.1/unity-catalog/{path}", data, headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=120) as answer:
            return json.load(answer)

    def new_catalog(self, name):
        """Gives its entry for a profile's `catalogs`."""
        self.ask("catalogs", {"name": name})
        return {"unity_catalog": self.url, "token": self.token, "location": f"{self.root}/{name}"}

    def kill(self) -> None:
        self._daemon.kill()


class HiveMetastore:
    def __init__(self, folder: Path, store: ObjectStore | None = None) -> None:
        port = free_port()
        self.url = f"thrift://127.0.0.1:{port}"
        self.entry = {"hive_metastore": self.url, "location": str(folder / "tables")}
        hadoop = ("hadoop-client-api", "hadoop-client-runtime", "commons-cli")
        jars = jars_of(HIVE, r"org\.apache\.hadoop|com\.github\.joshelser|sqlline|org\.apache\.orc")
        jars += jars_of([f"org.apache.hadoop:hadoop-client-minicluster:{hadoop_version()}"], NOT_HADOOP)
        classes = "org.apache.hadoop.hive.metastore"
        settings = {
            "metastore.thrift.bind.host": "127.0.0.1",
            "metastore.thrift.port": port,
            "metastore.warehouse.dir": folder / "warehouse",
            "metastore.schema.verification": "false",
            "datanucleus.schema.autoCreateAll": "true",
            "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:hive;create=true",
            # The others need all of Hive.
            "metastore.task.threads.always": f"{classes}.events.EventCleanerTask",
            "metastore.task.threads.remote": "",
            "metastore.expression.proxy": f"{classes}.DefaultPartitionExpressionProxy",
            "metastore.metadata.transformer.class": "",
        }
        if store:
            self.entry["location"] = f"s3a://{BUCKET}/hive"
            site = ElementTree.Element("configuration")
            for key, value in store.spark_login.items():
                entry = ElementTree.SubElement(site, "property")
                ElementTree.SubElement(entry, "name").text = key.removeprefix("spark.hadoop.")
                ElementTree.SubElement(entry, "value").text = value
            ElementTree.ElementTree(site).write(folder / "core-site.xml")
            jars += [folder, *jars_of([HADOOP_AWS])]
        options = [f"-D{key}={value}" for key, value in settings.items()]
        command = java([*jars, *(spark_jars()[name] for name in hadoop)], f"{classes}.HiveMetaStore", *options)
        self._daemon = Daemon(folder, command)
        self._daemon.wait_until(lambda: listens(port))

    def kill(self) -> None:
        self._daemon.kill()
