"""A line of dlt.yml, made safe to show in an error."""

import re

from project import masking

# Wider than elsewhere: on a faulty line, the key may well be misspelt.
SECRET_KEY = re.compile(
    rf"{masking.SECRET_NAME.pattern}|pas+w|pass|pw|secr|tok|cred|auth|salt|conn|api.?k"
    r"|(?<!primary_)(?<!merge_)key$",
    re.IGNORECASE,
)
PLAIN_ADDRESS = re.compile(r"credentials: +['\"]?[\w+]+://(/[^?;=]*|.*@[^?;=]*)$")
LONGEST_QUOTE = 240


def without_secrets(line: str) -> str:
    # A line with no key may go on from a secret above it; a cut one may have lost a URL's '@'.
    if not re.search(r":(\s|$)", line) or len(line) == LONGEST_QUOTE:
        return ""
    for key in re.finditer(r"([\w-]+)['\"]?\s*[:=]\s*(?=\S)", line):
        if SECRET_KEY.search(key[1]) and not PLAIN_ADDRESS.match(line, key.start()):
            line = line[: key.end()] + masking.MASK
            break
    return without_logins(line)


def without_logins(text: str) -> str:
    return re.sub(r"(?<=://).*@", f"{masking.MASK}@", text)
