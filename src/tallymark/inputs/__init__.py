"""From any array or column to checked blocks of rows. The rules of meaning live here."""
