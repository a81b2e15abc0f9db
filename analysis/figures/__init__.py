"""The figures of any study, and the style that all figures share."""
