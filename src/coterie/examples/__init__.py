"""What `coterie new` writes."""
