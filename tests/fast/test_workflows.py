import shutil
import subprocess

import pytest
import yaml

from support.command import ROOT

WORKFLOWS = sorted((ROOT / "docs/workflows").glob("*.yml"))


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_the_workflows_and_their_use_of_the_action_pass_actionlint(tmp_path):
    subprocess.run(["git", "init", "--quiet"], check=True)
    shutil.copy(ROOT / "action.yml", tmp_path)
    (tmp_path / ".github/workflows").mkdir(parents=True)
    for path in WORKFLOWS:
        text = path.read_text().replace("uses: OWNER/torch-ab-runner@main", "uses: ./")
        (tmp_path / ".github/workflows" / path.name).write_text(text)
    shutil.copytree(ROOT / ".github", tmp_path / ".github", dirs_exist_ok=True)
    result = subprocess.run(["actionlint"], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


def test_no_job_both_runs_a_prs_code_and_can_write():
    kinds = set()
    for workflow in (yaml.safe_load(path.read_text()) for path in WORKFLOWS):
        for job in workflow["jobs"].values():
            runs_code = any(step.get("uses", "").startswith(("OWNER/", "actions/checkout")) for step in job["steps"])
            kinds.add((runs_code, "write" in job.get("permissions", workflow["permissions"]).values()))
    assert kinds == {(True, False), (False, True), (False, False)}
