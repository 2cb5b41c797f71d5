"""Keeps tests away from the caller's own lake and AWS account."""

from collections.abc import MutableMapping

from stack.services import AWS_ENVIRONMENT


def isolate(environment: MutableMapping[str, str]) -> None:
    for name in list(environment):
        if name.startswith(("AWS_", "FRAZIL_", "PYICEBERG_")) and name != "FRAZIL_BIN":
            del environment[name]
    # Nothing listens on the discard port, so a call that a test did not redirect fails at once.
    environment.update(AWS_ENVIRONMENT, AWS_ENDPOINT_URL="http://127.0.0.1:9")
