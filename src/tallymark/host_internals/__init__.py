"""Private and unstable names of other libraries, with one module for each library."""
