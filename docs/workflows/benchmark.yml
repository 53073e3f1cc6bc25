# Runs the PR's code, and so holds no write token and no secret.
name: Benchmark
on:
  pull_request:
    types: [labeled, synchronize]
permissions:
  actions: read
  contents: read
  pull-requests: read

jobs:
  measure:
    # Another label neither starts a run nor cancels one.
    if: >-
      github.event.action == 'labeled' && github.event.label.name == 'benchmark'
      || github.event.action == 'synchronize' && contains(github.event.pull_request.labels.*.name, 'benchmark')
    concurrency:
      group: benchmark-${{ github.event.number }}
      cancel-in-progress: true
    runs-on: ubuntu-latest
    steps:
      - uses: OWNER/torch-ab-runner@main
        env:
          GITHUB_TOKEN: ${{ github.token }}
          TORCH_AB_TORCH_REPO: ${{ github.server_url }}/${{ github.repository }}.git
        with:
          base: merge-base
          head: pr:${{ github.event.number }}
          matrix: interp
          options: --fail-on regression
