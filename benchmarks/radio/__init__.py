"""The radio cell, against closed forms, the other clock and a real network."""
