# Replays the agent's cases on every change. It needs no secret, so pull requests from forks are tested too.
name: agent
on: [push, pull_request]
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # agenthost is not on PyPI. Put the address and commit of the copy that your team uses here.
      - run: pip install "agenthost @ git+https://git.example.com/agenthost.git@COMMIT"
      - run: agenthost test --junit junit.xml
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: junit
          path: junit.xml
