"""The web viewer of a store's runs."""
