"""Wire models. A change to any shape here needs a new revision: see docs/contracts.md."""
