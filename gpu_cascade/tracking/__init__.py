"""Bayes' rule over the sources, one frame at a time."""
