"""A real S3 server, moto's, in a process of its own."""

import re
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from pyarrow.fs import S3FileSystem

KEY, SECRET, REGION = "dummy-key-id", "dummy-secret-word", "us-east-1"


@dataclass(frozen=True)
class Bucket:
    """One bucket of a server."""

    endpoint: str
    """As `http://host:port`."""
    bucket: str = ""

    @property
    def filesystem(self):
        """The whole server. Its paths start with the bucket, as those of `path` do."""
        return S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region=REGION,
            endpoint_override=self.endpoint,
            allow_bucket_creation=True,
        )

    def path(self, path=""):
        return f"{self.bucket}/{path}".rstrip("/")

    def uri(self, path=""):
        """With the keys, the region and the endpoint in it."""
        host = self.endpoint.removeprefix("http://")
        options = f"region={REGION}&scheme=http&endpoint_override={host}"
        return f"s3://{KEY}:{SECRET}@{self.path(path)}?{options}"

    def write(self, path, data):
        with self.filesystem.open_output_stream(self.path(path), compression=None) as file:
            file.write(data)

    def read(self, path):
        with self.filesystem.open_input_file(self.path(path)) as file:
            return file.read()

    def fresh(self):
        """A new, empty bucket on the same server."""
        other = replace(self, bucket=f"b{uuid.uuid4().hex[:12]}")
        other.filesystem.create_dir(other.bucket)
        return other


@contextmanager
def s3_server(host="127.0.0.1", before=()):
    """Gives an empty bucket. `before` is a command prefix, and this process must reach `host`."""
    command = [*before, sys.executable, "-m", "moto.server", "-H", host, "-p", "0"]
    with tempfile.NamedTemporaryFile() as log:
        server = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            while not (up := re.search(r"Running on (http://[\d.:]+)", Path(log.name).read_text())):
                assert server.poll() is None, Path(log.name).read_text()
                time.sleep(0.05)
            yield Bucket(up[1]).fresh()
        finally:
            server.kill()
            server.wait()
