"""The graph in other people's schedulers. Each imports its scheduler only when it is called."""

from project.integrations.airflow import airflow_dag
from project.integrations.dagster import dagster_assets

__all__ = ["airflow_dag", "dagster_assets"]
