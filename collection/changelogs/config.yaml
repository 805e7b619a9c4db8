---
title: sluice.lb
changelog_filename_template: ../CHANGELOG.rst
changes_file: changelog.yaml
changes_format: combined
changelog_nice_yaml: true
# The fragments stay, so that `make changelog` can take in a correction.
keep_fragments: true
notesdir: fragments
# The binary's modules are announced in the fragments, and not found by ansible-doc.
is_other_project: true
use_semantic_versioning: true
sections:
  - [breaking_changes, Changed defaults]
  - [removed_features, Removed]
  - [minor_changes, Added]
  - [bugfixes, Fixed]
