"""From a table's columns and the user's options to a spec. Every guess is made here."""
