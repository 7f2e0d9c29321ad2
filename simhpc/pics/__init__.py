"""PICS."""
