"""The one mixed model: `formula` and `design` make its `data`, and `model` joins `effects` to one of the `families`."""
