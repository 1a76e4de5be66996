"""Views of a run, each made from its events alone."""
