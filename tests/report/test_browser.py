import json
import shutil

import numpy as np
import pytest
import soundfile
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.support.wait import WebDriverWait

from infantsim.report.page import write_report
from infantsim.store.layout import write_json
from support.synthetic_results import ABX, PARADIGMS, RECOGNITION, make_results

BROWSER, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
pytestmark = pytest.mark.skipif(
    not (BROWSER and DRIVER), reason="chromium and chromedriver are not installed"
)

MARKUP = "<img src=x onerror='document.title=1'>"
FIND_MISPLACED_TEXT_JS = """
const misplaced = [];
for (const svg of document.querySelectorAll("svg")) {
  const frame = svg.getBoundingClientRect(), earlier = [];
  for (const text of svg.querySelectorAll("text")) {
    const box = text.getBoundingClientRect();
    const overlap = (a, b) => Math.min(Math.min(a.right, b.right) - Math.max(a.left, b.left),
                                       Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top));
    const outside = Math.max(frame.left - box.left, box.right - frame.right,
                             frame.top - box.top, box.bottom - frame.bottom);
    if (outside > 1 || earlier.some(other => overlap(box, other) > 3)) misplaced.push(text.textContent);
    earlier.push(box);
  }
}
return misplaced;
"""


def write_audio_sample(directory):
    labels = {
        "speaker": "mother",
        "register": "child",
        "attended": "ball",
        "words_s": [],
        "attention_s": [0, 9],
    }
    utterances = [
        labels | {"text": "Where is it? " * repeat_count, "span_s": [start_s, start_s + 1]}
        for start_s, repeat_count in ((-0.5, 1), (3, 30), (7.9, 2))
    ]
    write_json(
        directory / "audio/samples.json",
        {
            "samples": [{"conditions": [MARKUP], "day": 3, "said": utterances}],
            "notes": [],
            "choice": "synthetic",
        },
    )
    soundfile.write(directory / "audio/sample-1.flac", 0.5 * np.sin(np.arange(128000) / 4), 16000)
    return directory


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """Open a report in Chromium. The explicit driver path prevents downloads, and DNS resolution is disabled."""
    conditions = [
        MARKUP,
        *(f"snr_db={level}, speech_hours_per_day=2.9, attention=0.65" for level in range(5)),
    ]
    series = [*RECOGNITION, *ABX[:3], *PARADIGMS[1:3]]
    results = make_results(
        conditions, 4, (0, 1, 2, 6, 7.5, 12), series, environment={"sample": 0.01}, vary_attention=True
    )
    path = write_report(results, write_audio_sample(tmp_path_factory.mktemp("report")))
    options = webdriver.ChromeOptions()
    options.binary_location = BROWSER
    for flag in ("--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"):
        options.add_argument(flag)
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, Service(DRIVER)) as driver:
        driver.get(path.as_uri())
        driver.execute_script("document.querySelectorAll('details').forEach(element => element.open = true)")
        yield driver


def test_page_makes_no_requests_and_runs_no_scripts(browser):
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    urls = {
        event["params"]["request"]["url"]
        for event in events
        if event["method"] == "Network.requestWillBeSent"
    }
    assert {url for url in urls if not url.startswith(("data:", "chrome"))} == {browser.current_url}
    assert browser.get_log("browser") == []
    assert browser.title == "synthetic · infantsim report"
    assert MARKUP in browser.execute_script("return document.body.innerText")


def test_embedded_audio_is_playable(browser):
    audio = "document.querySelector('audio')"
    WebDriverWait(browser, 20, 0.05).until(
        lambda _: browser.execute_script(f"return {audio}.readyState") == 4
    )
    assert browser.execute_script(f"return {audio}.duration") == 8


def test_figure_text_is_neither_clipped_nor_overlapping(browser):
    browser.set_window_size(1200, 900)
    assert browser.execute_script("return document.querySelectorAll('svg text').length") > 200
    assert browser.execute_script(FIND_MISPLACED_TEXT_JS) == []


@pytest.mark.parametrize("width", [500, 1200])
def test_page_has_no_horizontal_overflow(browser, width):
    browser.set_window_size(width, 900)
    assert browser.execute_script("return document.documentElement.scrollWidth - innerWidth") <= 0
