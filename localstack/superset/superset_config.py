"""Superset's pages load a tracking pixel unless the browser is told to refuse it."""

from superset.config import TALISMAN_CONFIG

TALISMAN_CONFIG["content_security_policy"]["img-src"] = ["'self'", "blob:", "data:"]
