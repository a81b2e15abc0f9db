"""From a user's table of counts to checked arrays."""
