"""`streameval evaluate` on a real S3 server."""

import json
import os

import numpy as np
import pandas as pd
import s3fs

from tests.command import spawn


def test_a_partitioned_folder_and_its_truth_on_s3(s3_options):
    files = s3fs.S3FileSystem(**s3_options)
    for day, ids, guesses in ("mon", [2, 0], [1, 0]), ("tue", [1], [0]):
        part = pd.DataFrame({"id": ids, "p": guesses}).to_parquet()
        files.pipe_file(f"metrics/run/day={day}/part-0.parquet", part)
    files.pipe_file("metrics/run/_SUCCESS", b"")
    files.pipe_file("metrics/y.csv", pd.DataFrame({"id": np.arange(3), "y": [0, 1, 1]}).to_csv().encode())
    environment = os.environ | {
        "AWS_ACCESS_KEY_ID": s3_options["key"],
        "AWS_SECRET_ACCESS_KEY": s3_options["secret"],
        "FSSPEC_S3_ENDPOINT_URL": s3_options["endpoint_url"],
    }
    options = "--pred p --truth-file s3://metrics/y.csv --truth y --on id --by day --json"
    done = spawn("evaluate s3://metrics/run/", options, env=environment)
    assert done.returncode == 0, done.stderr
    groups = json.loads(done.stdout)["groups"]
    assert {group["key"]: group["metrics"]["accuracy"] for group in groups} == {"mon": 1, "tue": 0}
    assert b"does not exist" in spawn("evaluate s3://metrics/none", options, env=environment).stderr
