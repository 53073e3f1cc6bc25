"""report.html in headless Chromium, from a file and with no network."""

import html
import json
import re
import subprocess

import pytest

from runner.analysis.compare import compare
from runner.cases.expand import load_matrices
from runner.model.experiment import Options
from runner.report.html import render
from support import needs
from support.command import write
from support.simulation import RESIZE, experiment_of, resize_truth, simulate, simulated_run

HELPERS = """
const rows = () => [...document.querySelectorAll("#rows .row")];
const headings = () => [...document.querySelectorAll("#rows th")].map((cell) => cell.textContent);
const column = (title) => rows().map((row) => row.cells[headings().indexOf(title)].textContent);
const heat = () => [...document.querySelectorAll("#heat tr")].map((tr) => [...tr.cells].map((c) => c.textContent));
const sortBy = (text) => [...document.querySelectorAll("th button")].find((b) => b.textContent === text).click();
const choose = (name, value) => {
  const select = document.querySelector(`select[name=${name}]`);
  select.value = value;
  select.dispatchEvent(new Event("change"));
};
"""


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    text = RESIZE.replace("{size}", "{size} <b id=markup></script>")
    return (simulated_run(tmp_path_factory.mktemp("page"), text, resize_truth).path / "report.html").read_text()


@pytest.fixture
def evaluate(page, tmp_path):
    def run(script, page=page):
        answer = f"<script>{HELPERS}; document.title = JSON.stringify((() => {{ {script} }})());</script>"
        path = write(tmp_path / "report.html", page.replace("</body>", f"{answer}</body>"))
        flags = (
            "--headless",
            "--no-sandbox",
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        )
        command = [
            needs.program("chromium", "google-chrome"),
            *flags,
            f"--user-data-dir={tmp_path}/profile",
            "--dump-dom",
            path.as_uri(),
        ]
        dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
        return json.loads(html.unescape(re.search("<title>(.*?)</title>", dom)[1]))

    return run


def test_it_opens_with_regressions_first_and_plots_each_on_the_right_side(evaluate):
    verdicts, places, fetched, markup = evaluate(
        """const place = (row) => row.querySelector("circle").getBBox().x + 3 - row.querySelector(".band").getBBox().x;
        return [column("Verdict"), rows().map(place),
        performance.getEntriesByType("resource").length, document.querySelectorAll("#markup").length];"""
    )
    assert verdicts == ["▼ slower"] * 12 + ["▲ faster"] * 6 + ["= same"] * 6
    assert [place < 0 for place in places] == [True] * 12 + [False] * 12
    assert (fetched, markup) == (0, 0)


def test_rows_can_be_sorted_and_filtered(evaluate):
    rising, falling, filtered = evaluate(
        """sortBy("Speed-up"); const rising = column("Speed-up");
        sortBy("Speed-up"); const falling = column("Speed-up");
        choose("verdict", "slower"); choose("channels", "4");
        return [rising, falling, [column("channels"), column("layout")]];"""
    )
    assert rising == sorted(rising, key=lambda text: float(text[:-1])) == falling[::-1]
    assert filtered == [["4"] * 6, ["first"] * 6]


def test_a_row_opens_to_its_samples(evaluate):
    text, dots = evaluate(
        """rows()[0].click(); const open = document.querySelector(".samples");
        return [open.textContent, open.querySelectorAll("circle").length];"""
    )
    assert len(re.findall(r"0\.[78]\d\d", text)) == dots >= 6


def test_each_axis_has_a_column_and_the_rows_are_counted_once(evaluate):
    titles, sizes, count, headline = evaluate(
        """sortBy("size"); const text = (selector) => document.querySelector(selector).textContent;
        return [headings(), column("size"), text("#count"), text(".headline")];"""
    )
    assert (titles[:4], titles[-1]) == (["layout", "channels", "size", "2.0.1"], "Pillow (10.0.0)")
    assert sizes == [str(2**power) for power in range(5, 11) for _ in range(4)]
    assert (count.startswith("24 rows"), "of 24 rows" in headline) == (True, True)


def test_the_heat_map_hides_no_slower_row_and_leads_to_its_rows(evaluate):
    first, mixed, narrowed, behind = evaluate(
        """const first = heat(); choose("down", "size"); choose("across", "channels"); const mixed = heat();
        choose("layout", "last"); const narrowed = heat();
        document.querySelector("#heat tr:last-child button").click();
        return [first, mixed, narrowed, [column("layout"), column("channels"), column("size")]];"""
    )
    assert first[0] == ["layout ↓ channels →", "3", "4"]
    assert (mixed[0], mixed[-1][0]) == (["size ↓ channels →", "3", "4"], "1024")
    assert re.fullmatch(r"▼▲ 0\.[78]\d–[67]\.\d\d", mixed[-1][1])
    assert [float(line[1].removeprefix("▲ ")) for line in narrowed[1:]] == pytest.approx([2, 3, 4, 5, 6, 7], rel=0.03)
    assert behind == [["last"], ["3"], ["1024"]]


def test_the_heat_map_shows_one_of_several_matrices_at_a_time(evaluate, tmp_path):
    axes = {"line": "{n: [1, 2]}", "first": "{a: [1, 2], b: [3, 4]}", "second": "{c: [5, 6], d: [7, 8]}"}
    files = [str(write(tmp_path / f"{name}.yaml", f"axes: {own}\nstmt: f()")) for name, own in axes.items()]
    experiment = experiment_of("stmt: f()").replace(matrices=load_matrices({"matrix": files}, Options()))
    samples, _ = simulate(experiment, lambda case, cell: 1e-4)
    script = """const first = heat(); choose("map", "second"); const second = heat();
        document.querySelector("#heat button").click();
        return [first, second, column("c"), column("d")];"""
    first, second, *behind = evaluate(script, render(compare(experiment, samples)))
    assert (first[0], second[0], behind) == (["a ↓ b →", "3", "4"], ["c ↓ d →", "7", "8"], [["5"], ["7"]])
    assert all(cell for line in first + second for cell in line)
