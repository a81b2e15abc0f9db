"""Performance measures and their Monte Carlo errors, from a store or a tidy table."""
