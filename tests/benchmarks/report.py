"""The report's page for 10,000 hosts in headless Chromium, beside the released page for the same fleet."""

import runpy
import statistics
import tempfile
import time
from pathlib import Path

from ansible_collections.gpunode.stack.plugins.plugin_utils._report import page
from tests.benchmarks._cluster import print_table, seconds_for
from tests.lab.host import run
from tests.support import fleets
from tests.support.ansible_runs import ROOT
from tests.support.browser import chromium

RELEASE = "9c6e82652ae5e0753e9c2c9be9460811037a40aa"
HOSTS = 10_000
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
MEASURES = ("open", "open, renderer's CPU", "search", "search, renderer's CPU", "clear", "clear, renderer's CPU")


def released_render(directory):
    """The release's own renderer, template, style and script, on today's Fleet."""
    for name in ("page.py", "page.html.j2", "page.css", "page.js"):
        (directory / name).write_text(run("git", "-C", ROOT, "show", f"{RELEASE}:plugins/plugin_utils/report/{name}"))
    return runpy.run_path(str(directory / "page.py"), run_name=page.__name__)["render"]


def visit(browser, path):
    """Seconds until the next frame, and of the renderer processes' CPU, for each thing that a reader does."""
    tab, session = browser.new_page(viewport={"width": 1280, "height": 800}), browser.new_browser_cdp_session()

    def cpu():
        processes = session.send("SystemInfo.getProcessInfo")["processInfo"]
        return {process["id"]: process["cpuTime"] for process in processes if process["type"] == "renderer"}

    def timed(action):
        before = cpu()
        seconds = seconds_for(lambda: (action(), tab.evaluate(PAINTED)))
        return [seconds, sum(used - before.get(process, 0) for process, used in cpu().items())]

    def search(text):
        # Playwright's own ways to type and to count get slower with the page's size, and would be timed too.
        return timed(
            lambda: tab.evaluate("(text) => { search.value = text; search.dispatchEvent(new Event('input')) }", text)
        )

    figures = timed(lambda: tab.goto(path.as_uri(), timeout=0))
    tab.evaluate(f"document.getElementById('nodes').scrollIntoView(); {PAINTED}")
    figures += search("gpu07777")
    assert tab.evaluate("document.querySelectorAll('tbody tr:not([hidden])').length") == 1
    figures += search("")
    tab.close()
    return figures


def compare(browser, directory, title, fleet, repeats):
    renderers, written = {"released": released_render(directory), "now": page.render}, {}
    for name, render in renderers.items():
        began = time.process_time()
        size = (directory / f"{name}.html").write_bytes(render(fleet).encode())
        written[name] = [time.process_time() - began, size / 1e6]
    rounds = [{name: visit(browser, directory / f"{name}.html") for name in renderers} for _ in range(repeats)]
    released, now = (
        [*map(statistics.median, zip(*(visits[name] for visits in rounds), strict=True)), *written[name]]
        for name in renderers
    )
    rows = [
        [measure, f"{old:.2f}", f"{new:.2f}", f"{old / new:.1f}"]
        for measure, old, new in zip((*MEASURES, "write, controller's CPU", "size, MB"), released, now, strict=True)
    ]
    print_table(f"{title}; medians of {repeats}", ["Seconds", "Released", "Now", "Released over now"], *rows)


def main():
    with tempfile.TemporaryDirectory() as directory, chromium() as browser:
        for share, all_unfit, repeats in (("2.7%", False, 3), ("all", True, 1)):
            fleet = fleets.fleet(fleets.realistic(HOSTS, all_unfit=all_unfit))
            compare(browser, Path(directory), f"{HOSTS:,} hosts, of which {share} need attention", fleet, repeats)


if __name__ == "__main__":
    main()
