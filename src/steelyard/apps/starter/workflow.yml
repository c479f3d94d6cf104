name: Cases

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read
  pull-requests: write

jobs:
  cases:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install steelyard
        env:
          # A repository variable that says where pip finds steelyard: a wheel's path, or a git+https address.
          SOURCE: ${{ vars.STEELYARD_SOURCE }}
        run: pip install "${SOURCE:?Set the repository variable STEELYARD_SOURCE}"
      - name: Start the application
        run: |
          python app.py > app.log 2>&1 &
          timeout 30 sh -c 'until grep -q Listening app.log; do sleep 0.2; done'
      - name: Test the cases
        run: steelyard run support.yaml -m bot --baseline baseline.csv --format comment > comment.md
      - name: Report
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          [ -s comment.md ] || exit 0
          cat comment.md >> "$GITHUB_STEP_SUMMARY"
          # A pull request from a fork may not comment. It still has the summary.
          [ -z "$NUMBER" ] || gh pr comment "$NUMBER" --body-file comment.md --edit-last --create-if-none || true
