"""Reading and writing data files: CSV, JSON and xlsx."""
