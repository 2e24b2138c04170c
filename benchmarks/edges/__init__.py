"""Hierarchical FL: what edge servers save."""
