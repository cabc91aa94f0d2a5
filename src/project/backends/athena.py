"""Athena, which cannot delete from its ordinary tables."""

import dlt

from project.backends.base import Backend
from project.backends.commit.committer import Committer
from project.backends.commit.file_by_file import FileByFile
from project.rows.target.stored import Abilities


class AddsOnly(FileByFile):
    abilities = Abilities()


class Athena(Backend):
    def committer(self, pipeline: dlt.Pipeline) -> Committer:
        return AddsOnly(pipeline, self.lock)


BACKEND = Athena
