"""The source of a real outbreak, with a rough front and an unknown onset, speed and signal.

`intake` makes a `series`, whose law is one of the `families`. `cells` groups the sites, `fronts`
scores each source, onset and speed, `fits` makes a posterior of that, and `search` refines it.
"""
