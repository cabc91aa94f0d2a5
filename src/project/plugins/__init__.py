"""Entry points that dlt and pytest load in every environment that has this package."""
