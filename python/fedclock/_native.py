"""Prepares a traced model for the native engine."""
