"""Pictures and evidence for people: the waterfall and the validation report."""
