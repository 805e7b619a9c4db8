"""The real aws_ssm connection, with moto as its bucket and session_manager.py in place of AWS's program and agent."""

import json
import sys
from pathlib import Path

import boto3
from werkzeug import Response

from support.aws import FIXTURE_KEY, REGION

SESSION = {"SessionId": "session", "TokenValue": "dummy", "StreamUrl": "none"}


def connection(aws, home):
    """A host's inventory variables. Its shell runs in `home`."""
    s3 = boto3.Session(FIXTURE_KEY, "dummy", region_name=REGION).client("s3", endpoint_url=aws.url)
    bucket = home.parent.name.lower().replace("_", "x") + "-files"
    s3.create_bucket(Bucket=bucket, CreateBucketConfiguration={"LocationConstraint": REGION})
    aws.hooks |= dict.fromkeys(["StartSession", "TerminateSession"], lambda _: Response(json.dumps(SESSION)))
    home.mkdir(0o700)
    program = home.parent / "session-manager-plugin"
    program.write_text(
        f"#!/bin/sh\nHOME={home} exec {sys.executable} {Path(__file__).with_name('session_manager.py')}\n"
    )
    program.chmod(0o755)
    return {
        "ansible_connection": "amazon.aws.aws_ssm",
        "ansible_aws_ssm_plugin": str(program),
        "ansible_aws_ssm_region": REGION,
        "ansible_aws_ssm_bucket_name": bucket,
        "ansible_remote_tmp": str(home / "tmp"),
    }
