from concurrent.futures import ThreadPoolExecutor

from runner.scratch import write_atomically


def test_threads_that_write_one_file_leave_one_whole_version(tmp_path):
    versions = [bytes([number]) * 100_000 for number in range(200)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda data: write_atomically(tmp_path / "file", data), versions))
    assert (tmp_path / "file").read_bytes() in versions
    assert not list(tmp_path.glob(".*"))
