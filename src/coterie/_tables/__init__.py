"""Reading and writing data files: CSV, JSON and xlsx.

Start at `table`, whose `Table` picks a reader: `delimited`, `json_rows` or `sheets`. The first and the last
use `grids` to find the header among rows of cells. `writing` writes a table out again with its results.
"""
