"""`validate` on 1,000 pipelines beside 100: the whole process, and the checking alone."""

import sys
from pathlib import Path

from harness import PROJECT, measure, report, scratch

ENTRY = {
    "sources": """
  api_{n}:
    type: rest_api
    client: {{base_url: "https://example.com/{n}/"}}
    resources: [orders, customers]
    tables: {{orders: {{primary_key: id, write_disposition: merge}}}}""",
    "destinations": """
  warehouse_{n}: {{type: duckdb}}""",
    "pipelines": """
  load_{n}: {{source: api_{n}, destination: warehouse_{n}, dataset_name: raw_{n}}}""",
}
CHECKING = """
import sys, time
from pathlib import Path
from project.api.validation import Validation
Validation(Path.cwd(), "sources: {api: {type: rest_api}}\\ndestinations: {duckdb: }")
started = time.process_time()
assert not Validation(Path.cwd(), Path("dlt.yml").read_text(encoding="utf-8")).mistakes
Path("seconds").write_text(str(time.process_time() - started), encoding="utf-8")
"""


def manifest(pipelines: int) -> str:
    return "\n".join(
        f"{section}:" + "".join(entry.format(n=n) for n in range(pipelines))
        for section, entry in ENTRY.items()
    )


def main() -> None:
    costs, checking = {}, []
    for pipelines in (100, 1000):
        with scratch() as name:
            root = Path(name)
            (root / "dlt.yml").write_text(manifest(pipelines), encoding="utf-8")
            costs[f"{pipelines} pipelines"] = measure([*PROJECT, "validate"], root)
            measure([sys.executable, "-c", CHECKING], root)
            checking.append(float((root / "seconds").read_text(encoding="utf-8")))
    report("validate, each pipeline with its own source and destination", costs)
    small, large = checking
    print(f"  without start-up: {small:.2f} and {large:.2f} CPU s, {large / small:.1f} times")


if __name__ == "__main__":
    main()
