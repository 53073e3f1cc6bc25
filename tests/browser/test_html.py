"""report.html in headless Chromium, from a file and with no network."""

import html
import json
import re
import subprocess

import pytest

from support import needs
from support.command import write
from support.simulation import RESIZE, resize_truth, simulated_run

HELPERS = """
const rows = () => [...document.querySelectorAll("#rows .row")];
const column = (index) => rows().map((row) => row.cells[index].textContent);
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
    def run(script):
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
        return [column(6), rows().map(place),
        performance.getEntriesByType("resource").length, document.querySelectorAll("#markup").length];"""
    )
    assert verdicts[:24] == ["▼ slower"] * 12 + ["▲ faster"] * 6 + ["= same"] * 6
    assert [place < 0 for place in places[:24]] == [True] * 12 + [False] * 12
    assert (fetched, markup) == (0, 0)


def test_rows_can_be_sorted_and_filtered(evaluate):
    rising, falling, filtered = evaluate(
        """sortBy("Speed-up"); const rising = column(3); sortBy("Speed-up"); const falling = column(3);
        choose("verdict", "slower"); choose("channels", "4"); return [rising, falling, column(0)];"""
    )
    assert rising == sorted(rising, key=lambda text: float(text[:-1])) == falling[::-1]
    assert [label[:7] for label in filtered] == ["4 first"] * 6


def test_a_row_opens_to_its_samples(evaluate):
    text, dots = evaluate(
        """rows()[0].click(); const open = document.querySelector(".samples");
        return [open.textContent, open.querySelectorAll("circle").length];"""
    )
    assert len(re.findall(r"0\.[78]\d\d", text)) == dots >= 6
