"""The source of a real outbreak, with a rough front and an unknown onset, speed and signal.

`series` holds the readings, `families` learns their law, `cells` groups the sites, `fronts` scores
each source, onset and speed, and `search` puts those together.
"""
