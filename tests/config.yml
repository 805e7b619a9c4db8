---
# No Python runs on a target: the files in plugins/modules are documentation.
modules:
  python_requires: controller
