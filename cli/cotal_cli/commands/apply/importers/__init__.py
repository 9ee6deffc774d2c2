"""`cotal import`: converts the files of other process managers to fleet files."""
