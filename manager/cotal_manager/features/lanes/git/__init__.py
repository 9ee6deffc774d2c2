"""Every call of git and git-lfs. `folder` is the way in, and `repository` runs the programs."""
