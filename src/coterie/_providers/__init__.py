"""Clients for language models."""

from coterie._providers.registry import ProviderRegistry

__all__ = ["ProviderRegistry"]
