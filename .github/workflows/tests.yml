name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  # Lint, wheels, Wine and the whole suite, where no test may skip for a missing program.
  everything:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - name: Let bubblewrap make namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  suite:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04, macos-latest, windows-latest]
        python: ["3.11", "3.12", "3.13", "3.14"]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 120
    defaults:
      run:
        shell: bash
    steps:
      - name: Keep the line ends of the files
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      # Not editable, because that needs the links in .dev, which a checkout on Windows may lack.
      - run: python -m pip install ".[acp,batch,code,test]"
      - run: npm install --no-audit --no-fund
        working-directory: tests/node
      # Without CI, a test skips if its program is missing. The tests read and write their own files as UTF-8.
      - run: env -u CI python -X utf8 -m pytest -n auto
