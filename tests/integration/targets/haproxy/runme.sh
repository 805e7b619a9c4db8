#!/usr/bin/env bash
set -euo pipefail
# shellcheck source=/dev/null
source "$JUNIT_OUTPUT_DIR/../../env.sh"
python with_haproxy.py ansible-playbook -i ../../inventory play.yml "$@"
