---
name: CI

"on":
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 3 * * 1"

permissions:
  contents: read

jobs:
  make:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # The tests need Debian, root, and namespaces of their own.
    container:
      image: rust:1-bookworm
      options: --privileged --init
    strategy:
      fail-fast: false
      matrix:
        target: [test, test-haproxy-next]
    steps:
      - uses: actions/checkout@v4
      - name: Let root use the checkout
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - name: Run the target
        shell: bash
        # Ansible refuses non-blocking standard streams, and a pipe is blocking.
        run: make ${{ matrix.target }} </dev/null 2>&1 | cat
