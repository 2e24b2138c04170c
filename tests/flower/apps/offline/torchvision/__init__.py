"""Stands in for torchvision, whose releases do not load beside every build of torch."""
