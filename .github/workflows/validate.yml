# Checks the data of every task in params.yaml. docs/your-data.md says how to use it in your own project.
name: Validate data
on: [push, pull_request]
permissions:
  contents: read
jobs:
  validate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install uv && uv run flawline validate --junit validation.xml
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: validation
          path: validation.xml
