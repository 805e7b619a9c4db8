# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Shared by the modules of stack_teardown: connects to AWS, and classifies its errors."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule, env_fallback, missing_required_lib

try:
    from ansible_collections.amazon.aws.plugins.module_utils.botocore import HAS_BOTO3, boto3_conn

    HAS_AMAZON_AWS = True
except ImportError:
    HAS_AMAZON_AWS = False

try:
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.parsers import ResponseParserError

    BOTOCORE_ERRORS: tuple[type[Exception], ...] = (BotoCoreError, ClientError, ResponseParserError)
except ImportError:
    BOTOCORE_ERRORS = ()

OPTIONS = {
    "region": {"type": "str", "fallback": (env_fallback, ["AWS_REGION"])},
    "profile": {"type": "str"},
    "endpoint_url": {"type": "str", "fallback": (env_fallback, ["AWS_URL"])},
    "timeout": {"type": "int", "default": 3600},
    "poll_interval": {"type": "int", "default": 10},
}
DENIED_CODES = ("AccessDenied", "AccessDeniedException", "UnauthorizedOperation")


class AwsError(Exception):
    """AWS answered, but not with what was needed."""


ERRORS: tuple[type[Exception], ...] = (*BOTOCORE_ERRORS, AwsError, OSError)


def require_libraries(module: AnsibleModule) -> None:
    if not HAS_AMAZON_AWS:
        module.fail_json(
            msg="stack_teardown needs the collection amazon.aws, which is not installed. "
            "Run: ansible-galaxy collection install amazon.aws"
        )
    if not (HAS_BOTO3 and BOTOCORE_ERRORS):
        module.fail_json(msg=missing_required_lib("boto3"))


def connect(module: AnsibleModule, service: str, region: str | None = None, **config: Any) -> Any:
    params = module.params
    return boto3_conn(
        module,
        conn_type="client",
        resource=service,
        region=region or params["region"] or None,
        endpoint=params["endpoint_url"] or None,
        profile_name=params["profile"] or None,
        config=Config(**config),
    )


def code_of(error: Exception) -> str:
    """AWS's code for an error, or an empty string if AWS did not answer."""
    response = getattr(error, "response", None) or {}
    return str(response.get("Error", {}).get("Code", ""))


def is_denied(error: Exception) -> bool:
    """Whether the credentials are valid but lack the permission."""
    return code_of(error) in DENIED_CODES
