"""dlt.yml, read and checked. Nothing here imports dlt."""

from project.manifest.loading import find_root, load_manifest
from project.manifest.resolved import Manifest
from project.manifest.schema import json_schema

__all__ = ["Manifest", "find_root", "json_schema", "load_manifest"]
