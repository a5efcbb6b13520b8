"""Options, row terms and formulas: a file for each family. `catalog` lists every metric."""
