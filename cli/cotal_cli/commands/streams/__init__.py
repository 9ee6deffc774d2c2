"""`cotal bucket ...` and `cotal stream ...`, which differ only in their words."""
