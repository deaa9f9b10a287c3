"""Keeps secrets out of messages and manifests."""

import os
import re
from urllib.parse import unquote

# A password may hold a slash; `host:8080/a@2x.png` holds none.
_USER = re.compile(r"(?<=://)(?:[^/@:\s]*:(?!\d*/)[^@\s]*@)?(?:[^/\s]*@)?")
_QUERY = re.compile(r"\?[^/\s]*=\S*")
_SECRET_VARIABLE = re.compile("SECRET|TOKEN|PASSWORD|_KEY")
_SHORTEST_SECRET = 8  # a shorter one would blank ordinary words


def has_query(url: str) -> bool:
    return bool(_QUERY.search(url))


def without_credentials(text: str) -> str:
    """Takes the user, the password and the query out of every URL in the text."""
    return _QUERY.sub("", _USER.sub("", text))


def without_secrets(message: str, url: str) -> str:
    """Blanks the secrets in a library's or a server's message about `url`, which may quote what was sent."""
    secrets = [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
    secrets = [secret for secret in secrets if len(secret) >= _SHORTEST_SECRET]
    if (user := _USER.search(url)) and (password := user[0].removesuffix("@").partition(":")[2]):
        secrets += [password, unquote(password)]
    message = without_credentials(message)
    for secret in sorted(secrets, key=len, reverse=True):
        message = message.replace(secret, "***")
    return message
