"""A real HDFS on loopback: Hadoop's own name node and one data node, from their Maven jars."""

from __future__ import annotations

import getpass
import os
import subprocess
from pathlib import Path

from py4j.java_gateway import JavaGateway
from py4j.protocol import Py4JJavaError

from dbt_smartlake.config.profile import Profile
from dbt_smartlake.engine.installation import find_java, hadoop_version, spark_jars
from dbt_smartlake.engine.jars import resolve
from integration_tests.support.daemons import Daemon, listens
from integration_tests.support.postgres import free_port


class Hdfs:
    """Tests look at it through Hadoop's client in a JVM of its own, which can act as any user."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._nodes, self._gateway, self._clients = folder, [], None, {}
        self._rpc = free_port()
        self.url = f"hdfs://127.0.0.1:{self._rpc}"

    def start(self) -> None:
        spark, java = spark_jars(), find_java()
        version = hadoop_version()
        wanted = Profile(
            project_root="/", schema="s", maven_packages=[f"org.apache.hadoop:hadoop-client-minicluster:{version}"]
        )
        server = [jar for jar in resolve.class_path(wanted, java, print) if "minicluster" in jar.name]
        shared = [
            jar
            for name, jar in spark.items()
            if name.startswith(("hadoop-client", "slf4j-api", "commons-log", "jcl", "log4j-"))
        ]
        settings = {
            "fs.defaultFS": self.url,
            "hadoop.tmp.dir": self._folder,
            "dfs.replication": 1,
            "dfs.namenode.http-address": "127.0.0.1:0",
            **{f"dfs.datanode.{kind}address": "127.0.0.1:0" for kind in ("", "http.", "ipc.")},
            "dfs.datanode.hostname": "127.0.0.1",
            "dfs.namenode.datanode.registration.ip-hostname-check": "false",
            "hadoop.user.group.static.mapping.overrides": "ann=analysts;bob=guests",
        }
        listed = "".join(f"<property><name>{k}</name><value>{v}</value></property>" for k, v in settings.items())
        (self._folder / "core-site.xml").write_text(f"<configuration>{listed}</configuration>")
        (self._folder / "hdfs-site.xml").write_text(f"<configuration>{listed}</configuration>")
        class_path = os.pathsep.join(map(str, [self._folder, *server, *shared]))
        command = [
            java,
            "-Xmx400m",
            "-XX:TieredStopAtLevel=1",
            "--add-opens=java.base/java.lang=ALL-UNNAMED",
            "-cp",
            class_path,
        ]
        name_node, data_node = (
            f"org.apache.hadoop.hdfs.server.{each.lower()}.{each}" for each in ("NameNode", "DataNode")
        )
        done = subprocess.run([*command, name_node, "-format", "-force"], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        for node in (name_node, data_node):
            self._nodes.append(Daemon(self._folder / node.rpartition(".")[2], [*command, node]))
        self._gateway = JavaGateway.launch_gateway(
            jarpath=str(spark["py4j"]), classpath=class_path, java_path=str(java), die_on_exit=True
        )
        self._nodes[0].wait_until(lambda: listens(self._rpc))
        self._nodes[1].wait_until(lambda: self._as().getStatus().getCapacity())

    def close(self) -> None:
        if self._gateway:
            self._gateway.shutdown()
            self._gateway.java_process.kill()
        for node in self._nodes:
            node.kill()

    def put(self, path: str, content: bytes) -> None:
        stream = self._as().create(self._path(path))
        stream.write(content)
        stream.close()

    def reopened(self, path: str):
        """A stream that holds the file open for writing, until its `close`."""
        return self._as().append(self._path(path))

    def read(self, path: str, user: str | None = None) -> bytes | None:
        """None if the user may not."""
        try:
            stream = self._as(user).open(self._path(path))
        except Py4JJavaError as error:
            assert "AccessControlException" in str(error)
            return None
        return stream.readAllBytes()

    def files(self, folder: str) -> list[str]:
        """All below it."""
        listed, found = self._as().listFiles(self._path(folder), True), []
        while listed.hasNext():
            found.append(listed.next().getPath().toUri().getPath())
        return sorted(found)

    def acl(self, path: str) -> tuple[str, list[str]]:
        found = self._as().getAclStatus(self._path(path))
        return f"{found.getPermission().toShort():o}", [each.toString() for each in found.getEntries()]

    def _path(self, path):
        return self._gateway.jvm.org.apache.hadoop.fs.Path(path)

    def _as(self, user=None):
        user, jvm = user or getpass.getuser(), self._gateway.jvm
        if user not in self._clients:
            hadoop = jvm.org.apache.hadoop
            self._clients[user] = hadoop.fs.FileSystem.get(
                jvm.java.net.URI(self.url), hadoop.conf.Configuration(), user
            )
        return self._clients[user]
