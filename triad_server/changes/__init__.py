"""What would change a decline: the search for the least plan that the model would approve."""
