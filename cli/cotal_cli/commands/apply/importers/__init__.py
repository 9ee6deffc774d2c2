"""`cotal import`: the files of other process managers, as fleet files."""
