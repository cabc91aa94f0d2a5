"""Users' text as text in DuckDB's SQL, where a statement takes no parameters."""


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def identifier(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)
