# Holds the write token, and so runs nothing of the PR: it only reads the run folder as data.
name: Benchmark comment
on:
  workflow_run:
    workflows: [Benchmark]
    types: [completed]
permissions:
  actions: read
  pull-requests: write

jobs:
  comment:
    if: contains(fromJSON('["success", "failure"]'), github.event.workflow_run.conclusion)
    runs-on: ubuntu-latest
    steps:
      - run: pipx install git+https://github.com/OWNER/torch-ab-runner@main
      - uses: actions/download-artifact@v8
        with:
          name: torch-ab-run
          path: ${{ runner.temp }}/run
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
      # The PR's number comes from GitHub, since a fork can write what it likes into an artifact.
      # The PR may have been closed or merged during the run.
      - env:
          GITHUB_TOKEN: ${{ github.token }}
          BRANCH: ${{ github.event.workflow_run.head_repository.owner.login }}:${{ github.event.workflow_run.head_branch }}
        run: |
          number=$(gh api --method GET "repos/$GITHUB_REPOSITORY/pulls" --raw-field "head=$BRANCH" \
            --raw-field state=all --raw-field sort=updated --raw-field direction=desc --jq '.[0].number')
          runner comment "$RUNNER_TEMP/run" --pr "$number"
