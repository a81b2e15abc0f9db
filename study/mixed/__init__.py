"""The mixed model of counts: formulas, families, effects, and the simulation of events."""
