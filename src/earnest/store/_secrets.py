"""Keeping this process's keys out of the store."""

import json
import os
import re

_SECRET_NAME = re.compile(
    r"(?i)(?:API_?KEY|ACCESS_KEY|SECRET_KEY|TOKEN|SECRET|PASSWORD)(?:_?\d+)?$"
)
# Such as `EMPTY` or `password`: local servers take any key, and these also occur in honest text.
_PLACEHOLDER = re.compile(r".{0,7}|[a-z_]{8,11}")


class Scrubber:
    """Masks the values that secret-looking environment variables had when it was made."""

    def __init__(self) -> None:
        values = {
            os.environ.get(name, "").strip() for name in filter(_SECRET_NAME.search, os.environ)
        }
        secrets = [value for value in values if not _PLACEHOLDER.fullmatch(value)]
        spellings = {
            os.fsencode(s) for secret in secrets for s in (secret, json.dumps(secret)[1:-1])
        }
        self._secrets = sorted(spellings, key=len, reverse=True)

    def __call__(self, data: bytes) -> bytes:
        """A mask is as long as its secret, so that length-prefixed formats still load."""
        for secret in self._secrets:
            data = data.replace(secret, b"REDACTED".ljust(len(secret), b"*"))
        return data

    def text(self, text: str) -> str:
        return self(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")
