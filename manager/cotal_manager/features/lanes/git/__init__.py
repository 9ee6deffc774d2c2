"""A lane's repositories. `folder` is the way in, and `sandboxed` is its kind for a sandbox."""
