"""Clients for language models."""

from .catalog import Catalog

__all__ = ["Catalog"]
