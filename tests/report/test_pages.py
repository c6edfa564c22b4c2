"""The overview and asv's own pages, in Chromium."""

import functools
import http.server
import re
import shutil
import subprocess
import threading

import pytest

pytest.importorskip("playwright")

from playwright.sync_api import expect, sync_playwright
from studies.dashboard import CHROMIUM_FLAGS

import histories
from histories import NAME, SUBJECT
from machmeter.asv_glue.project import ASV
from machmeter.report.overview import write_overview
from support import ROOT

PACKAGES = ROOT / "tests" / "browser" / "node_modules"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    history = histories.eventful(tmp_path_factory.mktemp("pages"))
    histories.copy_to_another_machine(history.root, history.commits[1], "other")
    subprocess.run([*ASV, "publish"], cwd=history.root, check=True)
    history.html = history.root / ".asv" / "html"
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=history.html)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        history.url = f"http://127.0.0.1:{server.server_port}/"
        yield history
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser, site):
    """The test fails on any script error, dialog or request to another host."""
    page, faults = browser.new_page(viewport={"width": 1200, "height": 900}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.route(
        lambda url: not url.startswith((site.url, "file:")),
        lambda route: (faults.append(route.request.url), route.abort()),
    )
    yield page
    page.close()
    assert faults == []


@pytest.fixture
def with_asvs_libraries(page, site):
    if not PACKAGES.exists():
        pytest.skip("needs `npm install --prefix tests/browser`")

    def from_npm(route):
        name = route.request.url.rpartition("/")[2].replace("-3.3.1", "")
        path, *_ = [*PACKAGES.glob(f"**/{name}"), *PACKAGES.glob(f"**/{name.replace('.min', '')}")]
        route.fulfill(path=path, headers={"Access-Control-Allow-Origin": "*"})

    # npm's copies are not the CDNs' byte for byte.
    index = re.sub(r'integrity="[^"]*"', "", (site.html / "index.html").read_text())
    page.route(re.compile("^https://"), from_npm)
    page.route(
        f"{site.url}index.html", lambda route: route.fulfill(body=index, content_type="text/html")
    )


def cells_of(page, case):
    return page.locator("tr", has=page.get_by_role("button", name=case)).locator("td")


def traces_of(plot):
    expect(plot.locator(".legend")).to_be_visible()
    return plot.evaluate("plot => plot.data")


@pytest.mark.parametrize("served", [True, False], ids=["served", "from a disk"])
def test_the_overview_shows_rates_a_roofline_and_the_history(page, site, served):
    page.goto(f"{site.url if served else site.html.as_uri() + '/'}overview/index.html")
    expect(cells_of(page, "size8").nth(2)).to_have_text(
        re.compile(r"3[12]\d(\.\d)? TFLOP/s\s+0\.80×\s+53\.\d+ µs ±0\.\d%\s+40%")
    )
    expect(cells_of(page, "size2").nth(2)).to_have_text("wrong")
    expect(cells_of(page, "size3").nth(2)).to_contain_text("throttled")
    expect(page.locator("#changes li")).to_contain_text(
        ["timer graph", "method version", "driver 1 → 2"]
    )

    roof, *dots = traces_of(page.locator(".roofline"))
    assert roof["x"][1] == pytest.approx(800e12 / 4000e9, rel=0.01)  # the ridge
    assert roof["y"][1:] == pytest.approx([800, 800], rel=0.01)
    assert [len(each["x"]) for each in dots] == [8, 8, 7]

    page.get_by_role("button", name="size1").click()
    band, line, *others = traces_of(page.locator(".history"))
    assert all(band["y"][-1 - i] <= time <= band["y"][i] for i, time in enumerate(line["y"]))
    assert {each["name"]: set(each["x"]) for each in others[-3:]} == {
        "failed": {histories.FAILED},
        "flagged": {histories.FLAGGED},
        "changed": {histories.DRIVER, histories.METHOD, histories.TIMER},
    }
    page.get_by_role("button", name="size1").click()
    expect(page.locator(".history")).to_have_count(0)


def test_names_and_messages_stay_text(page, site):
    page.goto(f"{site.url}overview/index.html")
    expect(page.locator("#subject")).to_have_text(SUBJECT)
    expect(page.locator("#troubles")).to_contain_text(
        f"{NAME}: wrong, worst element <b>out[1, 2]</b>"
    )
    page.get_by_role("button", name="size1").click()
    plot = page.locator(".history")
    expect(plot.locator(".legendtext").nth(2)).to_have_text(NAME)
    plot.evaluate("plot => Plotly.Fx.hover(plot, [{curveNumber: 1, pointNumber: 7}])")
    expect(plot.locator(".hovertext")).to_contain_text(SUBJECT[:70])
    expect(page.locator("img, i, a[href*='x.test'], svg a")).to_have_count(0)


@pytest.mark.usefixtures("with_asvs_libraries")
def test_asvs_pages_lead_to_the_overview_and_each_cell_back_to_its_graph(page, site):
    page.goto(f"{site.url}index.html")
    expect(page.locator("#summarygrid-display")).to_contain_text("Class0.track_seconds")
    page.get_by_role("link", name="Overview").click()
    cells_of(page, "size5").nth(1).locator("a").click()
    expect(page.locator("#title")).to_have_text("matmul.Class0.track_seconds")
    expect(page.locator("#main-graph canvas").first).to_be_visible()
    chosen = page.locator("#graphdisplay-navigation .active").all_inner_texts()
    assert [each for each in chosen if "size" in each or each in ("torch", "cupy")] == [
        "size5",
        "cupy",
    ]


def test_each_machine_has_its_page(page, site):
    page.goto(f"{site.url}overview/index.html")
    page.locator("#tracks").get_by_role("link", name="other").click()
    expect(page.locator("h1")).to_have_text("other, Made-up GPU")
    expect(page.locator("#subject")).to_have_text("Commit 1")


def test_no_results_is_a_page_that_says_so(page, tmp_path):
    write_overview(tmp_path, "empty", [], {})
    page.goto((tmp_path / "index.html").as_uri())
    expect(page.locator("main")).to_contain_text("no results")
