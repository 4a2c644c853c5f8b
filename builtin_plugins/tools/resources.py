"""Servers' resources."""
