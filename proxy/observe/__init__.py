"""Logs, metrics, masking, snapshots and the report. All of it reads the record, and decides nothing."""
