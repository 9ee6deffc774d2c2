"""The commands, in one file or folder for each feature. `cotal_cli.tree` lists them."""
