import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from urllib.parse import unquote, urlsplit

import pytest

from reconmil_core.maps.export import write_exports
from reconmil_core.maps.index import IndexEntry, write_index
from tests.fake_predictions import fake_prediction, lattice

HOSTILE = "\"><script>alert('x')</script>{{7*7}}"
CHROMIUM = shutil.which("chromium")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_every_link_leads_to_a_file_beside_the_index(tmp_path):
    prediction = fake_prediction(lattice(9, 1), slide_id="50% #1 & µ")
    paths = write_exports(prediction, None, tmp_path, maps=["gate"], formats=["png", "geojson"])
    entries = [
        IndexEntry(prediction.slide_id, prediction.outputs, [path.name for path in paths]),
        IndexEntry("no coordinates", prediction.outputs),
    ]
    tags = Page(write_index(tmp_path, entries)).tags
    links = [urlsplit(it[key]) for _, it in tags for key in ("href", "src") if key in it]
    assert not any(link.scheme or link.netloc for link in links)
    linked = {tmp_path / unquote(link.path) for link in links}
    assert linked == {*paths, *tmp_path.glob("thumbnails/*")}
    assert [it["loading"] for tag, it in tags if tag == "img"] == ["lazy"]


def test_names_and_causes_stay_text(tmp_path):
    entries = [
        IndexEntry(HOSTILE, {HOSTILE: 0.5}, ["javascript:alert(1)"], note=HOSTILE),
        IndexEntry("bad \udcff", error=HOSTILE),
    ]
    page = Page(write_index(tmp_path, entries))
    assert [tag for tag, _ in page.tags].count("script") == 1
    assert page.text.count(HOSTILE) == 4
    assert not any(urlsplit(it.get("href", "")).scheme for _, it in page.tags)
    assert "1 slide with results" in page.text and "1 failed" in page.text


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
def test_columns_sort_in_a_browser(tmp_path):
    risks = {"s10": -2.0, "s2": 10.0, "none": None, "s1": 9.0, "s3": 1e-7}
    path = write_index(
        tmp_path, [IndexEntry(name, {} if r is None else {"risk": r}) for name, r in risks.items()]
    )
    clicks = """<script>
    const [byName, byRisk] = document.querySelectorAll("th button");
    document.title = [byRisk, byRisk, byName].map((button) => {
      button.click();
      return [...document.querySelectorAll("td.text")].map((cell) => cell.dataset.value).join(" ");
    }).join(", ");
    </script></body>"""
    path.write_text(path.read_text(encoding="utf-8").replace("</body>", clicks), encoding="utf-8")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--dump-dom",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium will not start as root without it
    command = [CHROMIUM, *flags, f"--user-data-dir={tmp_path / 'profile'}", path.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=60).stdout
    orders = re.search("<title>(.*)</title>", dom)[1].split(", ")
    assert orders == ["s2 s1 s3 s10 none", "s10 s3 s1 s2 none", "none s1 s2 s3 s10"]
