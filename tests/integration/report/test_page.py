"""The HTML page in headless Chromium."""

import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from ansible_collections.gpunode.stack.plugins.plugin_utils._report import page
from tests.support import fleets
from tests.support.browser import chromium

ROWS = "tbody tr"
OPENED = "tr[aria-current]"
PHONE = {"width": 375, "height": 700}
expect.set_options(timeout=60_000)  # the default of 5 s is short on a busy machine


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def large():
    return page.render(fleets.fleet(fleets.realistic(2500)))


def name(number):
    return f"gpu{number:05}.dc1.example.com"


def without_policy(html):
    """So that it is the escaping that is tested."""
    html, policies = re.subn(r'<meta http-equiv="Content-Security-Policy".*', "", html)
    assert policies == 1
    return html


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page from a file, and fails the test if that loads anything else or raises an error."""
    requests, errors, tabs = [], [], []

    def visit(html, **settings):
        path = tmp_path / "report.html"
        path.write_text(html, encoding="utf-8")
        tab = browser.new_page(**settings)
        tabs.append(tab)
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("pageerror", lambda error: errors.append(error.message))
        tab.on("console", lambda message: errors.append(message.text))
        tab.goto(path.as_uri())
        return tab

    yield visit
    for tab in tabs:
        tab.close()
    assert (set(requests), errors) == ({(tmp_path / "report.html").as_uri()}, [])


def test_markup_from_a_node_is_shown_as_text(visit):
    text = fleets.MARKUP
    result = {
        "outcome": "blocked",
        "blockers": [text],
        "pods": [text],
        "changes": {"driver": {"from": text, "to": "1"}},
    }
    facts = {
        "sick": fleets.checked(fleets.finding(text, "fail", text, text, text), driver=text, os=text),
        "broken": {**fleets.failed(text), "gpunode_upgrade_result": result},
        '"><img src=x>': fleets.checked(),
    }
    tab = visit(without_policy(page.render(fleets.fleet(facts, "upgrade"))))

    assert tab.title().startswith("upgrade on 3 hosts")
    assert (tab.locator("img").count(), tab.locator("script").count(), tab.locator(ROWS).count()) == (0, 1, 3)
    for place in ("#causes h3", "#versions span", "tr.unfit .said", "tr.failed .said"):
        expect(tab.locator(place).first).to_contain_text(fleets.SPELT_OUT)


def test_finding_the_sick_among_a_thousand(visit):
    html = page.render(fleets.fleet(fleets.thousand()))
    tab = visit(html, viewport={"width": 1280, "height": 800})

    assert len(html) < 600_000
    expect(tab.locator("h1")).to_have_text("27 of 1,000 hosts need attention")
    for selector in ("#map a >> nth=-1", "#causes article.unreachable", "#versions button >> nth=1"):
        expect(tab.locator(selector)).to_be_in_viewport()
    assert [tab.locator(f"#map .{look}").count() for look in ("unfit", "unreachable", "warning")] == [17, 8, 14]

    tab.click("nav .unreachable")
    expect(tab.locator(f"{ROWS} th")).to_have_text([f"gpu{number:04}" for number in range(417, 425)])
    tab.click("#causes article > button >> nth=1")
    expect(tab.locator(ROWS)).to_contain_text(["plugin.registered"] * 5)
    expect(tab.locator("#count")).to_have_text("5 of 1,000")
    tab.click("#map a >> nth=999")
    expect(tab.locator(f"{OPENED} th")).to_have_text("gpu1000")
    expect(tab.locator(OPENED)).to_be_in_viewport()
    tab.fill("#search", "SUDO password")
    expect(tab.locator(ROWS)).to_have_count(2)


@pytest.mark.parametrize("status", ["fail", "warn"], ids=["on the first page", "on a later page"])
def test_markup_is_still_text_when_it_is_searched_for_and_drawn_again(visit, status):
    text = f'</noscript></tr><tr id="n0"> it\'s a\xa0b $& {fleets.MARKUP}'
    facts = {f"gpu{number}": fleets.checked(fleets.MISMATCH) for number in range(60)}
    facts = {'<b a="1">': fleets.checked(fleets.finding("odd", status, text, "odd", text)), **facts}
    tab = visit(without_policy(page.render(fleets.fleet(facts))))

    expect(tab.locator("#count")).to_have_text("61 of 61")
    for words in ('</noscript></tr><tr id="n0">', "it's $& &amp;", '<b a="1">'):
        tab.fill("#search", words)
        expect(tab.locator(f"{ROWS} th")).to_have_text(['<b a="1">'])
    expect(tab.locator(f"{ROWS} .said")).to_contain_text(fleets.SPELT_OUT)
    assert (tab.locator("img").count(), tab.locator("script").count(), tab.title()[:8]) == (0, 1, "validate")
    tab.fill("#search", "scope")  # only in the page's own markup
    expect(tab.locator("#none")).to_be_visible()


def test_the_pages_hold_every_host_once_and_so_does_a_print(visit):
    fleet = fleets.fleet(fleets.realistic(120))
    tab, seen = visit(page.render(fleet)), []
    for shown in ("1\u201350", "51\u2013100", "101\u2013120"):
        expect(tab.locator("#range")).to_have_text(shown)
        seen += tab.locator(f"{ROWS} th").all_text_contents()
        tab.press("#next", "Enter")
    assert seen == [host.host for host in fleet.worst_first]
    expect(tab.locator("#next")).to_be_disabled()
    tab.click("#previous")
    expect(tab.locator(f"{ROWS} th")).to_have_text(seen[50:100])

    tab.evaluate("dispatchEvent(new Event('beforeprint'))")
    expect(tab.locator(f"{ROWS} th")).to_have_text(seen)
    tab.evaluate("dispatchEvent(new Event('afterprint'))")
    expect(tab.locator(f"{ROWS} th")).to_have_text(seen[50:100])


def test_search_and_filters_reach_the_hosts_that_are_not_drawn(visit, large):
    tab = visit(large)
    assert (tab.locator(ROWS).count(), tab.locator("#map a").count()) == (50, 834)

    tab.fill("#search", re.findall(r"GPU-[-\w]{36}", large)[-1])
    expect(tab.locator(f"{ROWS} th")).to_have_text([name(2500)])
    tab.fill("#search", "2499")  # in several UUIDs too
    expect(tab.locator(f"{ROWS} th").first).to_have_text(name(2499))
    assert tab.locator(ROWS).count() > 1

    tab.click("#versions button[data-label='1.17.8']")
    expect(tab.locator("#count")).to_have_text("314 of 2,500")
    tab.fill("#search", "gpu01999")
    expect(tab.locator(f"{ROWS} th")).to_have_text([name(1999)])
    tab.fill("#search", "gpu02499")
    expect(tab.locator("#count")).to_have_text("0 of 2,500")
    tab.click("#chosen")
    expect(tab.locator("#count")).to_have_text("2,500 of 2,500")


def test_a_mark_for_several_hosts_shows_the_worst_and_lists_them_all(visit, large):
    tab = visit(large)
    expect(tab.locator("#scale")).to_have_text("Each mark shows the worst of 3 hosts.")
    tab.click("#map .unreachable >> nth=0")
    expect(tab.locator(f"{ROWS} th")).to_have_text([name(417), name(415), name(416)])
    expect(tab.locator(f"{OPENED} th")).to_have_text(name(417))


def test_a_hosts_address_opens_it_after_a_reload_and_on_the_way_back(visit, large):
    tab = visit(large)
    tab.click("#causes article.warning a >> nth=0")
    tab.evaluate("location.hash = 'n2400'")
    for move, number in ((lambda: None, 2401), (tab.reload, 2401), (tab.go_back, 3)):
        move()
        expect(tab.locator(f"{OPENED} th")).to_have_text(name(number))
        expect(tab.locator(OPENED)).to_be_in_viewport()


def test_the_keyboard_is_enough(visit, large):
    tab = visit(large)

    def press(*keys):
        for key in keys:
            tab.keyboard.press(key)

    press("Tab", "Enter", "Tab")
    expect(tab.locator("#chosen")).to_have_text("unfit")
    expect(tab.locator("#search")).to_be_focused()
    press("Tab", "Enter", "Tab", "Tab", "Tab", "Enter")
    expect(tab.locator("#range")).to_have_text("51\u2013100")
    expect(tab.locator("#next")).to_be_focused()

    tab.press("#causes .hosts a >> nth=0", "Enter")
    expect(tab.locator(OPENED)).to_be_focused()
    press("Tab", "Enter")
    expect(tab.locator(f"{OPENED} details p")).to_be_visible()


@pytest.mark.parametrize("scripts", [True, False])
def test_nothing_scrolls_sideways_on_a_phone(visit, scripts):
    long = "x" * 300
    sick = fleets.checked(fleets.finding(long, "fail", long, long, long), kernel=long)
    facts = {long: sick, "broken": fleets.failed("x" * 5000), **fleets.realistic(60)}
    tab = visit(page.render(fleets.fleet(facts)), java_script_enabled=scripts, viewport=PHONE)
    if scripts:
        tab.click("#causes article > button >> nth=0")
    expect(tab.locator("tr.unfit .details")).to_be_visible()
    too_wide = "(all) => all.filter((one) => one.scrollWidth > one.clientWidth).length"
    assert tab.locator("html, .wide, tr, .said").evaluate_all(too_wide) == 0


@pytest.mark.parametrize("scripts", [False, True], ids=["turned off", "not run"])
def test_every_host_can_be_read_without_the_script(visit, scripts):
    fleet = fleets.fleet(fleets.realistic(1200))
    html = re.sub(r"(?s)<script>.*</script>", "", page.render(fleet)) if scripts else page.render(fleet)
    tab = visit(html, java_script_enabled=scripts)

    expect(tab.locator("#search")).to_be_hidden()
    assert tab.locator(f"{ROWS} th").all_text_contents() == [host.host for host in fleet.worst_first]
    assert tab.locator("#others tr.fit").count() == tab.locator("#others tbody tr").count() > 1000
    expect(tab.locator("tr.unfit", has_text=fleets.MISMATCH["evidence"]).last).to_be_visible()
    expect(tab.locator("tr.warning").last).to_be_visible()
    tab.click("#map a >> nth=-1")
    expect(tab.locator("tr:target th")).to_have_text(name(1199))
    expect(tab.locator("tr:target")).to_be_in_viewport()


def test_a_filter_that_leaves_no_host(visit):
    tab = visit(page.render(replace(fleets.fleet({"gpu1": fleets.checked()}), shown=[], filter="[?causes]")))
    expect(tab.locator("#none")).to_be_visible()
    expect(tab.locator("#pager")).to_be_hidden()
