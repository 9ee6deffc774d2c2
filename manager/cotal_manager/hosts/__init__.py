"""The other hosts: who they are, whether they live, and asking them."""
