"""Reading and writing data files: CSV, JSON and xlsx.

Start at `table`. Its `Table` reads a file with `data_file`, which picks a reader: `delimited`, `json_rows` or
`sheets`. The first and the last use `grids` to find the header among rows of cells. `doubts` stops at the
rows that the user must decide on. `writing` writes a table out again with its results.
"""
