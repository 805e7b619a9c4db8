#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=/dev/null
source "$JUNIT_OUTPUT_DIR/../../env.sh"
pytest -c "$PYTHONPATH/pyproject.toml" --rootdir . --confcutdir . -n 3 .
