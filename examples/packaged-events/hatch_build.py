"""Stops the build if a secret is typed into a settings file, since those are packed as they are."""

import re
from pathlib import Path

import yaml
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SECRET_KEY = re.compile(
    r"(passw(or)?d|passphrase|secret|token|credentials|authorization|signature|cookie|on_failure"
    r"|(api|access|account|hash|auth|subscription|private|secret)[_-]?key)$"
    r"|^(key|sig|pass|pwd|salt)$",
    re.IGNORECASE,
)
VARIABLE = re.compile(r"\{(?:env\.\w+|[a-z_][\w.]*)(?::-([^{}]*))?\}")
NO_SECRET = re.compile(r"(Bearer|Basic|Token|null|~|true|false|\.\.\.|…)?", re.IGNORECASE)
ADDRESS = re.compile(r"://|\.\w{2,7}$")
IN_ADDRESS = re.compile(r"://[^/:@\s]*:(\S+)@|[?&;]([\w-]+)=([^&;\s\"']+)")
ONE_LINE = re.compile(r"""([\w-]+)["']?\s*[:=]\s*("[^"]*"|'[^']*'|[^\s,{}]+(?=\s*([,}#]|$)))""")


class NoSecrets(BuildHookInterface):
    def initialize(self, version, build_data):
        paths = [Path(self.root, name) for name in ("dlt.yml", ".dlt/config.toml")]
        places = [f"{p.name}:{n}" for p in paths if p.exists() for n in lines_with_secrets(p)]
        if places and version != "editable":
            raise SystemExit(
                f"{', '.join(places)}: a secret here would be packed for anyone to read.\n"
                "Move it to .dlt/secrets.toml or the environment, "
                "or end the line with '# not a secret'."
            )


def lines_with_secrets(path):
    content = path.read_bytes()
    lines = yaml.reader.Reader(content).prefix(len(content)).rstrip("\0").splitlines()
    is_yaml = path.suffix == ".yml"
    found = list(settings(yaml.compose(content))) if is_yaml else []
    for number, line in enumerate(lines):
        unparsed = line.partition("#")[2] if is_yaml else line  # Comments are packed too.
        found += [(number, m[1], m[2].strip("\"'")) for m in ONE_LINE.finditer(unparsed)]
        found += [(number, m[2] or "password", m[1] or m[3]) for m in IN_ADDRESS.finditer(line)]
    numbers = {number for number, key, value in found if is_secret(key, value)}
    return sorted(number + 1 for number in numbers if "not a secret" not in lines[number])


def settings(node, key=""):
    """The line, key and text of every value."""
    if isinstance(node, yaml.ScalarNode):
        yield node.start_mark.line, key, node.value
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from settings(item, key)
    elif node:
        for name, item in node.value:
            if str(name.value).startswith("env."):  # YAML reads an unquoted {env.X} as a mapping.
                yield name.start_mark.line, key, "{" + name.value + "}"
            yield from settings(item, str(name.value))


def is_secret(key, value):
    typed = VARIABLE.sub(r"\1", value).strip()
    is_address = key.lower().endswith("credentials") and ADDRESS.search(typed)
    return SECRET_KEY.search(key) and not is_address and not NO_SECRET.fullmatch(typed)
