name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    container: debian:bookworm # bare, as .ci/run expects; Ubuntu has no Chromium outside snap
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
