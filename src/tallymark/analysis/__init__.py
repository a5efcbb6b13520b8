"""Further analysis of an evaluated table: slices, the worst rows and requirements."""
