"""Draw docs/report.png, the page for a made-up fleet: `python -m tests.integration.report.picture`."""

from ansible_collections.gpunode.stack.plugins.plugin_utils._report import page
from tests.support import fleets
from tests.support.ansible_runs import ROOT
from tests.support.browser import chromium

if __name__ == "__main__":
    with chromium() as browser:
        tab = browser.new_page(viewport={"width": 1200, "height": 765})
        tab.set_content(page.render(fleets.fleet(fleets.thousand())))
        tab.screenshot(path=ROOT / "docs/report.png")
