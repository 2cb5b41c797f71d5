"""Prepares a new Lakekeeper, the catalog of the compose file."""

from typing import Any
from urllib.parse import urljoin

import requests

from .deployment import BUCKET, Addresses
from .processes import StackError
from .services import ACCESS_KEY, REGION, SECRET_KEY


def create_warehouse(addresses: Addresses) -> None:
    warehouse = {
        "warehouse-name": BUCKET,
        "storage-profile": {
            "type": "s3",
            "flavor": "s3-compat",
            "bucket": BUCKET,
            "key-prefix": "lake",
            "endpoint": addresses.s3,
            "region": REGION,
            "path-style-access": True,
            "sts-enabled": False,
        },
        "storage-credential": {
            "type": "s3",
            "credential-type": "access-key",
            "aws-access-key-id": ACCESS_KEY,
            "aws-secret-access-key": SECRET_KEY,
        },
    }
    steps: dict[str, Any] = {"bootstrap": {"accept-terms-of-use": True}, "warehouse": warehouse}
    for path, body in steps.items():
        url = urljoin(addresses.catalog, f"/management/v1/{path}")
        reply = requests.post(url, json=body, timeout=60)
        if not reply.ok:
            raise StackError(f"Lakekeeper answered {path} with {reply.text}")
