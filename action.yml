name: torch-ab-runner
description: Compare two PyTorch builds, write the step summary, and upload the public view of the run.

inputs:
  base:
    description: The build to compare against. Leave it out with --pins.
    default: ""
  head:
    description: The build under test. Leave it out with --pins.
    default: ""
  matrix:
    description: Paths or names of shipped matrices, one to a line.
    required: true
  options:
    description: More options of `runner ab`, quoted as in a shell. Nothing in them is expanded.
    default: ""
  artifact:
    description: The name of the artifact that holds the public view of the run.
    default: torch-ab-run

outputs:
  folder:
    description: The run folder. It has the data files and the logs, and is not uploaded.
    value: ${{ steps.measure.outputs.folder }}
  public-folder:
    description: The copy that is uploaded.
    value: ${{ steps.measure.outputs.public-folder }}
  exit-code:
    description: The exit code of `runner ab`.
    value: ${{ steps.measure.outputs.exit-code }}

runs:
  using: composite
  steps:
    - name: Install the runner
      shell: bash
      run: |
        python3 -m venv "$RUNNER_TEMP/torch-ab"
        "$RUNNER_TEMP/torch-ab/bin/pip" install --quiet --constraint "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH"
    - name: Measure
      id: measure
      shell: bash
      # As variables, so that a branch name can never become part of the script.
      env:
        INPUT_BASE: ${{ inputs.base }}
        INPUT_HEAD: ${{ inputs.head }}
        INPUT_MATRIX: ${{ inputs.matrix }}
        INPUT_OPTIONS: ${{ inputs.options }}
      run: '"$RUNNER_TEMP/torch-ab/bin/python" "$GITHUB_ACTION_PATH/scripts/action.py"'
    - name: Upload the public view
      if: always() && steps.measure.outputs.public-folder
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.measure.outputs.public-folder }}
