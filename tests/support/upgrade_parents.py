"""A step for a release to take in a project that a test has written."""

from support.projects import Folder


def run(root):
    Folder(root).ok("run")
