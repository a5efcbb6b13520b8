"""From a spec and some rows, through one mergeable accumulator, to one table of results."""
