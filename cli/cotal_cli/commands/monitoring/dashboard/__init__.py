"""`cotal top`. An agent's text is only ever shown as a `Text`, so none of it is read as markup."""
