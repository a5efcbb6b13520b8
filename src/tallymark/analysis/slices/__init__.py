"""Finding the parts of a table in which a model is worst, and testing that they are no noise."""
