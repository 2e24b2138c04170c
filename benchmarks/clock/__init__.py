"""How far a run's `seconds` are from the time that its app saw pass."""
