"""What the columns of a tag's file mean: their roles, dates, errors and coordinates."""
