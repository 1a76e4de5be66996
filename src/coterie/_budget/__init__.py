"""Keeping spending under its caps: a call reserves its worst case first, and settles on what it used."""
