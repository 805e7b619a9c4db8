---
profile: production
exclude_paths:
  - .build
  - target
