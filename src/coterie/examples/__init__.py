"""The example teams that `coterie new` copies into a user's folder."""
