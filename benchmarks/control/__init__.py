"""Control policies beside their baselines, on the virtual clock."""
