"""A prepared model: rows in, guarded results out."""
