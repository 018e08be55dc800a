"""What a model is, apart from the library that trained it."""
