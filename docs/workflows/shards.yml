# Started by hand for one PR. Only the last job can write, and it runs nothing of the PR.
name: Sharded benchmark
on:
  workflow_dispatch:
    inputs:
      pr:
        description: The pull request
        type: number
        required: true
permissions:
  actions: read
  contents: read
  pull-requests: read
env:
  PACKAGE: git+https://github.com/OWNER/torch-ab-runner@main
  TORCH_AB_TORCH_REPO: ${{ github.server_url }}/${{ github.repository }}.git
  MATRIX: interp
  PR: ${{ inputs.pr }}

jobs:
  pin:
    runs-on: ubuntu-latest
    steps:
      - run: pipx install "$PACKAGE"
      - run: runner pin --base merge-base --head "pr:$PR" --matrix "$MATRIX" > pins.json
        env:
          GITHUB_TOKEN: ${{ github.token }}
          # Only needed if a value of --env or of the matrix's `env` is withheld. See docs/privacy.md.
          TORCH_AB_WITHHELD_KEY: ${{ secrets.TORCH_AB_WITHHELD_KEY }}
      - uses: actions/upload-artifact@v7
        with:
          name: pins
          path: pins.json

  measure:
    needs: pin
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: pins
      - uses: OWNER/torch-ab-runner@main
        env:
          GITHUB_TOKEN: ${{ github.token }}  # it can only read, and the wheel of a fork's PR needs it
          TORCH_AB_WITHHELD_KEY: ${{ secrets.TORCH_AB_WITHHELD_KEY }}
        with:
          matrix: ${{ env.MATRIX }}
          options: --pins pins.json --shard ${{ matrix.shard }}/${{ strategy.job-total }}
          artifact: shard-${{ matrix.shard }}

  merge-and-comment:
    needs: measure
    # A shard whose outputs differ has failed, and that is just what the comment must say.
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    permissions:
      pull-requests: write
    steps:
      - run: pipx install "$PACKAGE"
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          path: shards
      - run: runner merge shards/* --out merged
      - if: ${{ !cancelled() && hashFiles('merged/speedup.md') != '' }}
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: |
          runner comment merged --pr "$PR" --dry-run >> "$GITHUB_STEP_SUMMARY"
          runner comment merged --pr "$PR"
      # It is merged from public views, and so is one itself.
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: torch-ab-run
          path: merged
