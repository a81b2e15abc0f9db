"""Pick et al.'s simulation studies."""
