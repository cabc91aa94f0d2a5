FROM mambaorg/micromamba:2 AS micromamba

FROM python:3.11-bookworm
# .ci/run gets SeaweedFS, Trino and actionlint from conda-forge.
COPY --from=micromamba /bin/micromamba /usr/local/bin/micromamba
