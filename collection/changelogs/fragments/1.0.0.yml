---
release_summary: >-
  The first release.
