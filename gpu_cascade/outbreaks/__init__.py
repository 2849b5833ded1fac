"""The source of a real outbreak, with a rough front and an unknown onset, speed and signal.

`intake` makes a `series`, and two models read it.

- The front model: `cells` groups the sites, `fronts` scores each source, onset and speed under one
  of the `families`, `fits` makes a posterior of that, and `search` refines it.
- The scorer: `activity` puts all kinds of reading alike, and `summaries` describes each site.

`blend` joins the two. `training` fits the `networks` of the scorer and the blend to `simulated`
outbreaks.
"""
