"""An S3 server on loopback."""

import logging
import os
from contextlib import contextmanager
from unittest import mock

import requests
import s3fs
from moto.server import ThreadedMotoServer


@contextmanager
def bucket():
    """Its URI. The environment leads there, and never to AWS or its metadata address."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    settings = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    try:
        with mock.patch.dict(os.environ, settings):
            s3fs.S3FileSystem.clear_instance_cache()
            requests.post(f"{endpoint}/moto-api/reset", timeout=30).raise_for_status()
            s3fs.S3FileSystem().mkdir("bucket")
            yield "s3://bucket"
    finally:
        server.stop()
