import subprocess
import sys

from runner import leases
from runner.environments.venv.cache import READY, VenvCache
from runner.workflows.cache import remove_builds
from support.command import write

HOLDER = "from runner.leases import hold; hold('used'); print(flush=True); input()"


def test_a_bisections_clean_up_spares_what_another_run_holds_until_that_is_killed(empty_cache):
    for key in ("used", "passed"):
        write(empty_cache / "environments" / key / READY, "torch")
    download = write(empty_cache / "uv/archive-v0/a/numpy-2.2.0.dist-info/METADATA", "")
    with subprocess.Popen([sys.executable, "-c", HOLDER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert remove_builds({"used", "passed"}, VenvCache()) == {"used"}
        assert [entry.key for entry in VenvCache().entries()] == ["used"]
        holder.kill()
    assert (remove_builds({"used"}, VenvCache()), VenvCache().entries(), download.exists()) == (set(), [], True)


def test_a_step_ends_its_own_leases_and_no_others():
    def is_free(key):
        with leases.if_unused(key) as answer:
            return answer

    with leases.released_afterwards():
        leases.hold("outer")
        with leases.released_afterwards():
            leases.hold("outer")
            leases.hold("inner")
            assert not is_free("inner")
        assert (is_free("inner"), is_free("outer")) == (True, False)
