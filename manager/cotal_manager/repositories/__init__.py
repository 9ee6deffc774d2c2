"""What a lane does with git and git-lfs. `repository` runs the programs.

This is no part of the feature's own package, so that `inside` can start without loading a manager.
"""
