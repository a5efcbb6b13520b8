"""How sure a number is, and whether one model beats another."""
