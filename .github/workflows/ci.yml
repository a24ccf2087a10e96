name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    # Debian, whose package names .ci/run knows.
    container:
      image: rust:1.95-bookworm
      options: --init --shm-size 1g
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      matrix:
        service: [orchestrator, forge-spawn-mcp, forge-discovery-mcp]
    env:
      SERVICE: ${{ matrix.service }}
    steps:
      - uses: actions/checkout@v5
      - run: docker build --file deploy/Dockerfile --build-arg SERVICE --tag "$SERVICE" .
      - run: docker run --rm "$SERVICE" --version
