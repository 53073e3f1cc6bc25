import json
import pstats
from pathlib import Path

from support import needs
from support.command import runner


def profile(*words):
    table = runner("profile", *words, "--out=profile").out
    (content,) = json.loads(Path("profile/profile.json").read_text())["profiles"]
    return (
        table,
        [side["name"] for side in content["sides"]],
        {entry["name"]: entry["sides"] for entry in content["entries"]},
    )


def test_v1s_resize_of_uint8_shows_its_casts_beside_the_kernel(spec):
    table, sides, entries = profile(
        "--build", spec, "--matrix=transforms_single", "--only=transform=Resize", "--only=input=tensor"
    )
    assert sides == ["stable", "v2"]
    assert entries["aten::_to_copy"][0]["calls"] == 2  # to float and back
    assert entries["aten::_upsample_bilinear2d_aa"][0]["calls"] == 1
    assert "◀ only stable" in next(line for line in table.splitlines() if line.startswith("aten::round "))
    differences = [
        abs((one or {}).get("seconds", 0) - (other or {}).get("seconds", 0)) for one, other in entries.values()
    ]
    assert differences == sorted(differences, reverse=True)
    traces = [json.loads(path.read_text()) for path in Path("profile").glob("*.trace.json")]
    assert [bool(trace["traceEvents"]) for trace in traces] == [True, True]


def test_any_transform_can_be_profiled_for_one_input_against_another(spec):
    choice = (
        "--set=transform=RandomResizedCrop(100, antialias=True)",
        "--only=input=tensor,tv_tensor",
        "--only=variant=v2",
    )
    _, sides, entries = profile("--build", spec, "--matrix=transforms_single", *choice, "--profiler=cprofile")
    assert sides == ["input=tensor", "input=tv_tensor"]
    plain, wrapped = entries["torchvision/tv_tensors/__init__.py:wrap"]
    assert (plain, wrapped["calls"]) == (None, 1)


def test_functions_are_matched_across_an_old_build_and_the_newest(spec):
    statement = ("--setup=x = torch.ones(1, 3, 64, 64)", "--stmt=torch.nn.functional.interpolate(x, 32)")
    _, _, entries = profile(
        "--base", spec, "--head", f"python:{needs.real_torch('stable')}", *statement, "--profiler=cprofile"
    )
    assert [side["calls"] for side in entries["torch/nn/functional.py:interpolate"]] == [1, 1]
    assert [pstats.Stats(str(path)).total_calls > 0 for path in Path("profile").glob("*.prof")] == [True, True]


def test_a_difference_that_only_the_profiler_makes_is_warned_of(spec):
    setup = "import os, time; is_profiled = torch.autograd._profiler_enabled; head = 'HEAD' in os.environ"
    stmt = "with torch.profiler.record_function('work'): time.sleep(0.01 if head and is_profiled() else 0.002)"
    table, _, _ = profile("--base", spec, "--head", spec, "--head-env=HEAD=1", "--setup", setup, "--stmt", stmt)
    (content,) = json.loads(Path("profile/profile.json").read_text())["profiles"]
    base, head = (side["unprofiled_seconds"] for side in content["sides"])
    assert 0.5 < head / base < 2
    assert "\nunprofiled " in table
    assert "Warning: in the profile head takes" in table


def test_the_newest_release_has_an_operator_profile_with_memory():
    _, _, entries = profile(
        "--build", f"python:{needs.real_torch('stable')}", "--setup=x = torch.ones(1000)", "--stmt=x * x"
    )
    assert (entries["aten::mul"][0]["calls"], entries["aten::mul"][0]["memory"]) == (1, 4000)
