"""The switching model's own engine: blocked Gibbs sampling."""
