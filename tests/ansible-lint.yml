---
profile: production
exclude_paths:
  - .build
  - target
skip_list:
  - meta-runtime[unsupported-version] # Debian 12 and RHEL 9 ship ansible-core 2.14.
