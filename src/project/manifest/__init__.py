"""dlt.yml, read and checked. Nothing here imports dlt."""

from project.manifest.loading import find_root, load_manifest
from project.manifest.resolved import Manifest

__all__ = ["Manifest", "find_root", "load_manifest"]
