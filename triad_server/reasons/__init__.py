"""From contributions to the ranked reasons of an adverse-action letter."""
