"""Druid ingestion specs and the task API."""
