"""What IAM would check for a request: its actions and resources, by AWS's authorisation reference.

A request of a kind that is not listed here becomes an action that no policy allows.
"""

import json
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qs

from .services import ACCOUNT, REGION

SCOPE = f"{REGION}:{ACCOUNT}"


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: str
    headers: dict[str, str]
    body: bytes

    def signer(self) -> tuple[str, str]:
        """The access key and the service of the signature, or two empty strings."""
        scope = re.search(
            r"Credential=([^/]+)/\d+/[^/]+/([^/]+)/", self.headers.get("authorization", "")
        )
        return (scope[1], scope[2]) if scope else ("", "")


@dataclass(frozen=True)
class Call:
    action: str
    resources: list[str]
    context: dict[str, str] = field(default_factory=dict)


def describe(request: Request, function_of_mapping: dict[str, str]) -> Call:
    service = request.signer()[1]
    operation = request.headers.get("x-amz-target", "").rpartition(".")[2]
    call = None
    if service == "s3":
        call = _s3(request)
    elif service == "glue" and operation:
        call = _glue(operation, request)
    elif service == "lambda":
        call = _lambda(request, function_of_mapping)
    elif operation == "GetSecretValue":
        call = _secret(json.loads(request.body)["SecretId"])
    return call or Call(f"unknown:{service} {request.method} {request.path}", ["*"])


def _secret(secret: str) -> Call:
    """The ARN of a secret ends in six characters that Secrets Manager picks."""
    if not secret.startswith("arn:"):
        secret = f"arn:aws:secretsmanager:{SCOPE}:secret:{secret}-AbCdEf"
    return Call("secretsmanager:GetSecretValue", [secret])


def _s3(request: Request) -> Call | None:
    bucket, _, key = request.path.lstrip("/").partition("/")
    query = parse_qs(request.query, keep_blank_values=True)
    arn = f"arn:aws:s3:::{bucket}"
    if not key and "delete" in query:
        keys = re.findall(r"<Key>(.*?)</Key>", request.body.decode())
        return Call("s3:DeleteObject", [f"{arn}/{name}" for name in keys])
    if not key:
        is_listing = request.method == "HEAD" or "list-type" in query
        return Call("s3:ListBucket", [arn]) if is_listing else None
    action = {
        "GET": "GetObject",
        "HEAD": "GetObject",
        "PUT": "PutObject",
        "POST": "PutObject",
        "DELETE": "AbortMultipartUpload" if "uploadId" in query else "DeleteObject",
    }[request.method]
    return Call(f"s3:{action}", [f"{arn}/{key}"])


def _glue(operation: str, request: Request) -> Call:
    """Glue checks a table's catalog and database as well as the table."""
    body = json.loads(request.body)
    name = body.get("Name") or (body.get("TableInput") or body.get("DatabaseInput") or {}).get(
        "Name"
    )
    resources = ["catalog"]
    if database := body.get("DatabaseName"):
        resources += [f"database/{database}", f"table/{database}/{name or '*'}"]
    elif name:
        resources.append(f"database/{name}")
    return Call(f"glue:{operation}", [f"arn:aws:glue:{SCOPE}:{path}" for path in resources])


def _lambda(request: Request, function_of_mapping: dict[str, str]) -> Call | None:
    if invoked := re.search(r"/functions/([^/]+)/invocations", request.path):
        return Call("lambda:InvokeFunction", [f"arn:aws:lambda:{SCOPE}:function:{invoked[1]}"])
    mapping = request.path.partition("/event-source-mappings/")[2]
    verb = {"GET": "Get", "PUT": "Update"}.get(request.method)
    if verb and mapping in function_of_mapping:
        return Call(
            f"lambda:{verb}EventSourceMapping",
            [f"arn:aws:lambda:{SCOPE}:event-source-mapping:{mapping}"],
            {"lambda:functionarn": function_of_mapping[mapping]},
        )
    return None
