"""The overview and asv's own pages, in Chromium."""

import csv
import functools
import itertools
import json
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from urllib.parse import parse_qsl, urlsplit

import pytest

pytest.importorskip("playwright")

from playwright.sync_api import expect, sync_playwright
from studies.dashboard import CHROMIUM_FLAGS
from studies.made_up_history import AUTHOR, KERNEL, write_history

import histories
from histories import COMMITS, NAME, SUBJECT
from machmeter.asv_glue.project import ASV
from machmeter.core import flags
from machmeter.core.kernels import SAME_CODE
from machmeter.report.glossary import meanings_of
from machmeter.report.overview import Project, write_overview
from machmeter.runner.processes import process_tree
from support import ROOT

pytestmark = pytest.mark.slow
PACKAGES = ROOT / "tests" / "browser" / "node_modules"
WIDE, PHONE = {"width": 1280, "height": 900}, {"width": 390, "height": 740}
# The default of 5 s would time the page: on a busy host, Plotly takes longer than that to load.
expect.set_options(timeout=30_000)


def publish(root):
    subprocess.run([*ASV, "publish"], cwd=root, check=True, capture_output=True)
    return (root / ".asv/html/overview/index.html").as_uri()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A short history with awkward names, on two machines, as `asv preview` serves it."""
    history = histories.eventful(tmp_path_factory.mktemp("pages"))
    histories.copy_to_another_machine(history.root, history.commits[1], "other")
    publish(history.root)
    history.html = history.root / ".asv" / "html"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    python, *asv = ASV
    preview = [python, "-u", *asv, "preview", f"--port={port}"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with process_tree(preview, cwd=history.root, **pipes) as server:
        history.url = re.search(r"http://\S+", server.stdout.readline().decode())[0]
        yield history


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    """A long history with planted changes, on a disk."""
    history = histories.planted(tmp_path_factory.mktemp("long"))
    history.url = publish(history.root)
    history.short = [commit[:8] for commit in history.commits]
    return history


MOVED, GPUS = 8, ("aaaaaaaa-1111", "bbbbbbbb-2222")


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Twelve commits that move to a slower GPU, with the digests of their machine code."""

    def edit(place, record):
        _, case, name = record.job.key
        is_moved, kernel = place >= MOVED, replace(KERNEL, code="old")
        factor = 1.05 if is_moved and case != "size3" else 1
        record.card = replace(record.card, uuid=GPUS[is_moved])
        if (case, name) == ("size1", "ours") and is_moved:
            factor, kernel = 1.2, replace(kernel, code="new", grid=(66, 1, 1))
        if (case, name) == ("size6", "ours") and is_moved:
            factor, kernel = 1, replace(kernel, code="new")
        if (case, name) == ("size3", "ours"):
            record.host_seconds = 4e-5 if place >= 4 else 2e-5
        if (case, name) == ("size3", "torch") and place >= 2:
            kernel = replace(kernel, code="new")
        if (case, name) == ("size5", "ours"):  # the move to the other GPU takes this step back
            factor = 1.1 if 5 <= place < MOVED else 1
        if case == "size4":
            record.method, factor = "host", (1, 1.3, 1.1)[place % 3]
        return replace(record, seconds=record.seconds * factor, kernels=(kernel,))

    root = tmp_path_factory.mktemp("fleet")
    commits = write_history(root, [f"Edit {i}" for i in range(12)], 6, ("torch", "ours"), edit)
    history = histories._history(root, commits)
    history.url, history.short = publish(root), [commit[:8] for commit in commits]
    return history


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@contextmanager
def watched_page(browser, site):
    """The test fails on any script error, dialog or request to another host."""
    page, faults = browser.new_page(viewport=WIDE), []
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
def page(browser, site):
    with watched_page(browser, site) as page:
        yield page


@pytest.fixture(scope="module")
def tabs(browser, site):
    """A page for each history stays open, as Plotly takes seconds to load."""
    with ExitStack() as stack:

        @functools.cache
        def tab(url):
            page = stack.enter_context(watched_page(browser, site))
            page.goto(url)
            return page

        yield tab


@pytest.fixture
def visit(tabs):
    """Gives a view of a page that is already loaded, as Back and Forward do."""

    def view(url, query="", size=WIDE, scheme="light"):
        page = tabs(url)
        page.set_viewport_size(size)
        page.emulate_media(color_scheme=scheme)
        for address in (url, url + query):
            page.evaluate("to => { history.pushState(null, '', to); show(); }", address)
        page.evaluate("scrollTo(0, 0)")
        return page

    return view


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
    return page.locator(".family tr", has=page.get_by_role("link", name=case, exact=True)).locator(
        "td"
    )


def open_history(page, case):
    page.locator(".family").get_by_role("link", name=case, exact=True).click()


def column(page, heading, table="#row-table"):
    expect(page.locator(f"{table} thead")).to_contain_text(heading)
    place = page.locator(f"{table} thead th").all_inner_texts().index(heading)
    return page.locator(f"{table} tbody tr > :nth-child({place + 1})")


def download(page):
    with page.expect_download() as started:
        page.get_by_role("button", name="Download CSV").click()
    with started.value.path().open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def names_in(rows):
    return [f"{row['case']} {row['implementation']}" for row in rows]


def query_of(page):
    return dict(parse_qsl(urlsplit(page.url).query))


def drag(page, target, start, end):
    box = target.bounding_box()
    page.mouse.move(box["x"] + box["width"] * start, box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * end, box["y"] + box["height"] / 2, steps=5)
    page.mouse.up()


def traces_of(plot):
    plot.scroll_into_view_if_needed()
    expect(plot.locator(".legend")).to_be_visible()
    return plot.evaluate("plot => plot.data")


def test_the_overview_shows_rates_a_roofline_and_the_history(visit, site):
    page = visit(f"{site.url}overview/index.html")
    expect(cells_of(page, "size8").nth(2)).to_have_text(
        re.compile(r"3[12]\d(\.\d)? TFLOP/s\s+0\.80×\s+53\.\d+ µs ±0\.\d%\s+40%")
    )
    expect(page.locator("#matmul .broken")).to_have_text(
        f"Wrong or failed: matmul.Class0 size2 {NAME}"
    )
    expect(page.locator("#matmul tbody tr").first).to_contain_text("wrong worst element")
    expect(cells_of(page, "size3").nth(2)).to_contain_text("throttled")
    expect(page.locator("#changes li")).to_contain_text(
        ["timer graph", "method version", "driver 1 → 2"]
    )

    expect(page.locator("figure:has(.roofline) figcaption")).to_have_text("Roofline for float16")
    roof, *dots = traces_of(page.locator(".roofline"))
    assert roof["x"][1] == pytest.approx(800e12 / 4000e9, rel=0.01)  # the ridge
    assert roof["y"][1:] == pytest.approx([800, 800], rel=0.01)
    assert [len(each["x"]) for each in dots] == [8, 8, 7]

    open_history(page, "size1")
    band, line, *others = traces_of(page.locator(".history"))
    assert all(band["y"][-1 - i] <= time <= band["y"][i] for i, time in enumerate(line["y"]))
    assert {each["name"]: set(each["x"]) for each in others[-3:]} == {
        "wrong or failed": {histories.FAILED},
        "throttled or shared": {histories.FLAGGED},
        "other GPU, driver, library or timer": {
            histories.DRIVER,
            histories.METHOD,
            histories.TIMER,
        },
    }
    page.get_by_role("button", name="Close").click()
    expect(page.locator(".history")).to_be_hidden()


def test_names_and_messages_stay_text(visit, site):
    page = visit(f"{site.url}overview/index.html")
    expect(page.locator("#subject")).to_have_text(SUBJECT)
    expect(page.locator("#now-wrong h3")).to_contain_text(SUBJECT)
    expect(page.locator("#now-wrong li")).to_contain_text(f"{NAME} worst element <b>out[1, 2]</b>")
    expect(page.locator("#flagged-rows")).to_contain_text(f"size3 {NAME}: throttled")
    page.get_by_label("Implementation").first.select_option(NAME)
    page.get_by_label("Compare commit").fill(site.commits[0])
    expect(page.locator("#rows-said")).to_contain_text(SUBJECT)
    assert {row["implementation"] for row in download(page)} == {f"'{NAME}"}
    open_history(page, "size1")
    expect(page.locator("#history-commits")).to_contain_text(SUBJECT)
    plot = page.locator(".history")
    expect(plot.locator(".legendtext").first).to_have_text(NAME)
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


@pytest.mark.usefixtures("with_asvs_libraries")
@pytest.mark.parametrize(("series", "value"), [("host_seconds", 1e-8), ("extra_bytes", 0)])
def test_asv_graphs_host_time_and_memory(page, site, series, value):
    name = f"matmul.Class0.track_{series}"
    graphs = [json.loads(p.read_bytes()) for p in site.html.glob(f"graphs/*/*/**/{name}.json")]
    points = [point for graph in graphs for _, point in graph]
    assert len(points) == len(site.commits)  # a new timing method hides no point
    assert all(point[:2] == [value, value] and point[3] is None for point in points)
    page.goto(f"{site.url}index.html")
    page.locator(f'a[href="#{name}"]').first.click()
    expect(page.locator("#main-graph canvas").first).to_be_visible()


def test_each_machine_has_a_page_that_an_address_finds_though_the_pages_change_places(page, site):
    page.goto(f"{site.url}overview/index.html")
    page.locator("#tracks").get_by_role("link", name="other").click()
    expect(page.locator("h1")).to_have_text("other, Made-up GPU")
    expect(page.locator("#subject")).to_have_text("Commit 1")
    page.wait_for_load_state()

    open_history(page, "size1")
    page.goto(page.url.replace("track-1.html", "index.html"))
    expect(page.locator("h1")).to_have_text("other, Made-up GPU")
    expect(page.locator("#history-commits tbody tr")).to_have_count(1)


@pytest.mark.parametrize("network", ["refused", "silent", "from a disk"])
def test_asvs_address_leads_to_a_working_page_with_no_internet(page, site, network):
    page.clock.install()
    page.route(re.compile("^https://"), lambda route: network == "silent" or route.abort())
    start = (site.html / "index.html").as_uri() if network == "from a disk" else site.url
    page.goto(start, wait_until="commit")
    if network == "silent":
        page.wait_for_function("window.js_load_failure !== undefined", polling=50)
        page.clock.fast_forward(10_000)
    expect(page.locator("#offline-note")).to_be_visible()
    assert traces_of(page.locator(".standing"))


def test_the_first_screen_says_what_is_wrong_slower_and_faster(visit, long):
    page = visit(long.url)

    def commits_in(section):
        return page.locator(f"#now-{section} h3 a:last-of-type").all_text_contents()

    assert set(commits_in("wrong")) == {
        long.short[at] for at in (histories.WRONG, histories.SKIPPED)
    }
    assert commits_in("slower") == [long.short[at] for at in (40, 76, COMMITS - 1)]
    assert commits_in("faster") == [long.short[at] for at in (60, 90, 50)]
    expect(page.locator("#now-conditions")).to_contain_text("attributed to driver 1 → 2")
    for section in ("#now-wrong", "#now-slower", ".standing"):
        expect(page.locator(section)).to_be_in_viewport()

    worst = page.locator("#now-slower article").first
    expect(worst.locator("h3")).to_have_text(f"{long.short[40]} Commit 40 {AUTHOR}, 2017-07-24")
    expect(worst.locator("h3 a")).to_have_attribute("href", histories.URL + long.commits[40])
    expect(worst.locator("li")).to_contain_text(["size3 ours", "registers 128 → 168, now spills"])
    expect(worst.locator("svg")).to_have_count(3)
    heading = page.locator("#now-slower h3").nth(1)
    expect(heading).to_have_text(
        f"One of the 7 commits in {long.short[69]}..{long.short[76]} up to 2017-08-02"
    )
    expect(page.locator("#now-conditions h3")).to_contain_text(["Not by a commit"] * 2)
    expect(page.locator("#now-conditions")).not_to_contain_text(AUTHOR)
    expect(page.locator("#now-repaired li")).to_contain_text(["size11 ours", "size1 ours"])
    page.locator("#now-slower").get_by_text("Find the commit").first.click()
    expect(page.locator("#now-slower .command")).to_contain_text(["machmeter settle"] * 2)
    expect(page.locator("#every-change")).to_contain_text(f"until {long.short[50]}")


def test_the_geometric_means_follow_the_history(visit, long):
    page = visit(long.url)
    vendor, peak = traces_of(page.locator(".standing"))
    ratios, shares = (dict(zip(each["x"], each["y"], strict=True)) for each in (vendor, peak))
    assert (ratios[0], shares[0]) == pytest.approx((0.8, 0.4), rel=0.005)
    assert ratios[60] / ratios[59] == pytest.approx(2 ** (1 / 11), rel=0.005)
    assert ratios[histories.BROKEN_BUILD] is None
    assert vendor["x"][vendor["x"].index(histories.WRONG) - 1] is None  # a row has left the mean
    expect(page.locator("#our-standing tbody tr")).to_contain_text(
        f"matmul, ours {ratios[COMMITS - 1]:.2f}× 9 rows"
    )


FILTERS = [
    ({"Search": "OURS size1"}, [10, 1, 11]),
    ({"Status": "wrong"}, [9]),
    ({"Implementation": "ours", "vs vendor, at most": "0.79"}, [2, 3, 4, 6]),
    ({"Change": "faster"}, [1, 3, 5, 11]),
    ({"Change": "slower", "In the last": "5"}, [6]),
    ({"In the last": "5"}, [10, 6]),
    ({"Search": "wrong"}, [9]),
    ({"dtype": "float16", "% of peak, at least": "60", "Search": "size"}, [5]),
]


def test_a_filter_is_downloaded_and_survives_back_and_a_reload(visit, long):
    page = visit(long.url)
    for typed, cases in FILTERS:
        for label, value in typed.items():
            field = page.locator("#row-filters").get_by_label(re.compile(f"^{label}"))
            is_choice = field.evaluate("field => field.tagName") == "SELECT"
            field.select_option(value) if is_choice else field.press_sequentially(value)
        wanted = [f"size{each}" for each in cases]
        expect(column(page, "case")).to_have_text(wanted)
        assert [row["case"] for row in download(page)] == wanted
        address = page.url
        for _ in typed:
            page.go_back()
        expect(page.locator("#rows-said")).to_contain_text("24 of 24 rows")
    page.goto(address)
    expect(column(page, "case")).to_have_text(wanted)
    expect(page.get_by_label("Search", exact=True)).to_have_value("size")


def test_rows_sort_both_ways_with_the_unknown_last(visit, long):
    page = visit(long.url, "?implementation=ours")
    for first in ("size3", "size5"):
        page.locator("#row-table").get_by_role("button", name="vs vendor").press("Enter")
        expect(column(page, "case").first).to_have_text(first)
        assert column(page, "case").all_inner_texts()[-2:] == ["size9", "size10"]
    expect(page.locator("[aria-sort=descending] button")).to_be_focused()


def test_any_two_commits_are_compared(visit, long):
    page = visit(long.url)
    page.get_by_label("Compare commit").fill(long.commits[35].upper())
    page.get_by_label("With commit").fill(long.short[72])
    page.wait_for_url(f"**head={long.short[72]}**")
    expect(page.locator("#rows-said")).to_contain_text(f"(Commit 35) to {long.short[72]}")
    expect(page.locator("#rows-said")).to_contain_text("23 of 24 rows have both times")
    rows = {row["case"]: row for row in download(page) if row["implementation"] == "ours"}
    moved = {case: row["verdict"] for case, row in rows.items() if row["verdict"] != "within noise"}
    assert moved == {
        **{"size3": "slower", "size2": "slower", "size1": "faster", "size5": "faster"},
        "size4": "not comparable",
    }
    assert float(rows["size3"]["change"]) == pytest.approx(0.3, abs=0.01)
    assert rows["size4"]["status"] == "not measured"
    ours = next(each for each in traces_of(page.locator(".comparison")) if each["name"] == "ours")
    assert (min(ours["y"]), max(ours["y"])) == pytest.approx((-50, 30), abs=1)


def test_a_comparison_begins_with_what_broke_and_finds_it_by_its_verdict(visit, long):
    page = visit(long.url, f"?base={long.short[0]}")
    verdicts = ["wrong", "vanished", *["slower"] * 4, "faster", *["slower, not by a commit"] * 2]
    expect(column(page, "verdict")).to_have_text(verdicts + ["within noise"] * 15)
    first = page.locator("#row-table tbody tr").first
    expect(first).to_contain_text(f"wrong at {long.short[histories.WRONG]}: worst element")
    expect(first).to_have_css("background-color", "rgb(253, 236, 235)")
    for word, cases in {"wrong": [9], "slower ours": [3, 4, 6, 2]}.items():
        page.get_by_label("Search", exact=True).fill(word)
        expect(column(page, "case")).to_have_text([f"size{each}" for each in cases])


@pytest.mark.parametrize(
    ("base", "head", "verdict"),
    [
        (79, histories.THROTTLED, "no lasting step"),
        (histories.BROKEN_BUILD, 21, "recovered"),
        (19, histories.BROKEN_BUILD, "failed"),
    ],
)
def test_a_comparison_blames_no_commit_for_a_disturbed_run(visit, long, base, head, verdict):
    page = visit(long.url, f"?base={long.short[base]}&head={long.short[head]}&q=size7+ours")
    expect(column(page, "verdict")).to_have_text([verdict])
    assert ("throttled" in column(page, "notes").inner_text()) == (head == histories.THROTTLED)


def test_a_comparison_filters_and_sorts_by_the_figures_that_it_shows(visit, long):
    # size5 doubles its speed at 60, and size1 is at its slowest from 30 to 49.
    page = visit(long.url, f"?base={long.short[0]}&head={long.short[35]}&vendor_max=0.75")
    expect(column(page, "vs vendor")).to_have_text(["0.73×"])
    page = visit(long.url, f"?head={long.short[35]}&peak_min=60&q=size&sort=tflops")
    expect(page.locator("#rows-said")).to_contain_text("The filters leave none.")
    expect(page.locator("#rows-said")).to_contain_text("They have no tflops to be sorted by.")
    page = visit(long.url, f"?base={long.short[60]}&head={long.short[59]}&change=slower")
    expect(column(page, "case")).to_have_text(["size5"])


def test_a_commit_is_named_by_its_message_and_a_link_pins_both_commits(visit, long):
    page = visit(long.url)
    page.locator("nav").get_by_role("link", name="matmul").click()
    page.get_by_label("Compare commit").fill("commit 4")
    page.wait_for_url(f"{long.url}?base={long.short[4]}&head={long.short[-1]}")
    expect(page.get_by_label("Compare commit")).to_have_value("commit 4")
    for typed, said in {"mit 11": "11 measured commits match", "xyz": "No measured commit"}.items():
        page.get_by_label("Compare commit").fill(typed)
        expect(page.locator("#rows-said")).to_contain_text(said)
    page.get_by_label("Compare commit").fill("")
    expect(page.locator("#rows-said")).to_contain_text("24 of 24 rows, each as it was last run")
    page.get_by_label("With commit").fill("Commit 60")
    expect(page.locator("#rows-said")).to_contain_text(f"(Commit 59) to {long.short[60]}")


def test_the_cards_the_table_and_the_comparison_give_the_cause_that_report_gives(visit, fleet):
    reported = json.loads(fleet.report("--changes", "--format=json"))
    steps = [
        each
        for each in reported
        if each["figure"] == "time"
        and each["commit"] == fleet.commits[MOVED]
        and each["kind"] != "faster"
    ]
    assert {each["blame"] for each in steps} == {"commit", "undecided", "other"}
    page = visit(fleet.url)
    table = dict(zip(names_in(rows := download(page)), rows, strict=True))
    visit(fleet.url, f"?head={fleet.short[MOVED]}")
    expect(column(page, "verdict").first).to_have_text("slower")
    compared = dict(zip(names_in(rows := download(page)), rows, strict=True))
    sections = {"commit": "slower", "undecided": "undecided", "other": "conditions"}
    for name, step in zip(names_in(steps), steps, strict=True):
        card = page.locator(f"#now-{sections[step['blame']]} li", has_text=name).text_content()
        for said in (card, table[name]["notes"], compared[name]["notes"]):
            assert all(words in said for words in (*step["causes"], step["kernels"]))
        assert table[name]["blame"] == compared[name]["blame"] == step["blame"]
        assert table[name]["change_commit"] == step["commit"] * (step["blame"] == "commit")
    assert "matmul: other machine code, grid 132×1×1 → 66×1×1" in table["size1 ours"]["notes"]
    assert compared["size2 ours"]["verdict"] == "slower, cause unclear"
    assert compared["size6 ours"]["verdict"] == "unclear"
    assert (
        compared["size3 ours"]["verdict"],
        compared["size3 ours"]["notes"][: len(SAME_CODE)],
    ) == (
        "within noise",
        SAME_CODE,
    )
    assert compared["size4 ours"]["verdict"] == "too noisy to tell"
    visit(fleet.url, f"?base={fleet.short[0]}&q=size5+ours")
    expect(column(page, "verdict")).to_have_text(["within noise"])


def test_a_change_of_gpu_of_machine_code_or_of_host_time_is_shown(visit, fleet):
    page = visit(fleet.url, f"?base={fleet.short[0]}&head={fleet.short[5]}&q=size3")
    expect(column(page, "verdict")).to_have_text(["costlier", "within noise"])
    expect(column(page, "notes")).to_contain_text(["host time", "other machine code"])
    expect(page.locator("#changes li")).to_have_text(
        f"{fleet.short[MOVED]} GPU aaaaaaaa → bbbbbbbb"
    )
    open_history(page, "size3")
    expect(page.locator("#history-commits .notes:not(:empty)")).to_contain_text(
        ["torch, ours: GPU aaaaaaaa → bbbbbbbb", "host time", "torch: matmul: other machine code"]
    )
    assert GPUS[0] not in page.content()


def test_a_class_that_varies_one_size_is_a_curve(visit, long):
    page = visit(long.url)
    expect(page.locator("figure:has(.curve) figcaption")).to_have_text(
        "Over m = k = n, with float16"
    )
    torch, ours, peak = traces_of(page.locator(".curve"))
    assert torch["x"] == [256 * size for size in range(1, 12)]
    assert (torch["y"][-1], peak["y"][-1]) == pytest.approx((400, 800), rel=0.02)
    assert ours["y"][8:10] == [None, None]  # one is wrong, and one is gone


def test_a_history_opens_at_its_step_zooms_on_it_and_closes_by_keyboard(visit, long):
    page = visit(long.url)
    page.locator("#now-slower").get_by_role("link", name="size3 ours").press("Enter")
    listed = page.locator("#history-commits tbody tr")
    expect(listed).to_have_count(COMMITS)
    expect(page.locator("#history-commits .step")).to_contain_text(["Commit 90", "Commit 40"])
    expect(page.locator("#history-commits [aria-current] .size")).to_have_text("+29.9%")
    expect(page.locator(".history .xtick").last).to_have_text(f"{long.short[-1]}2017-08-12")
    for key in ("Tab", "Tab", "Enter"):  # from Close, past the choice of line, to Zoom in
        page.keyboard.press(key)
    expect(listed).to_have_count(61)
    expect(listed.last).to_contain_text("Commit 10")
    assert query_of(page).items() >= {"from": long.short[10], "to": long.short[70]}.items()
    marks = {each["name"]: each["x"] for each in traces_of(page.locator(".history"))[2:]}
    assert marks == {"wrong or failed": [histories.BROKEN_BUILD], "step by a commit": [40]}
    page.get_by_role("button", name="Earlier").click()
    expect(listed.last).to_contain_text("Commit 0")
    page.get_by_role("button", name="Reset").click()
    page.locator("#history-steps").get_by_role("button", name=long.short[90]).press("Enter")
    expect(page.locator("#history-steps [aria-current] button")).to_be_focused()
    page.get_by_role("button", name="Zoom in").click()
    expect(listed.first).to_contain_text(f"Commit {COMMITS - 1}")
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_be_hidden()
    page.go_back()
    expect(listed.first).to_be_visible()


def test_a_historys_plot_stays_with_its_address_whatever_the_mouse_does(visit, long):
    page = visit(long.url, "?history=matmul.Class0&case=size3")
    plot, caption = page.locator(".history"), page.locator("#history-commits caption")
    _, torch, _, ours, *_ = traces_of(plot)
    assert ours["line"]["width"] > torch["line"]["width"]

    def expect_in_view(count):
        expect(caption).to_have_text(re.compile(rf"view: ({count})\."))
        first, last = (query_of(page).get(end) for end in ("from", "to"))
        ends = [long.short.index(first or long.short[0]), long.short.index(last or long.short[-1])]
        page.wait_for_function(
            "ends => ends.every((at, i) => Math.abs(historyPlot.layout.xaxis.range[i] - at) < 1.5)",
            arg=ends,
            polling=50,
        )

    step = plot.locator(".scatterlayer .point").first.bounding_box()
    page.mouse.click(step["x"] + step["width"] / 2, step["y"] + step["height"] / 2, delay=120)
    page.wait_for_url("**at=**")
    drag(page, plot.locator(".ewdrag").first, 0.3, 0.6)  # there is nothing earlier to pan to
    expect_in_view(COMMITS)
    drag(page, plot.locator(".edrag").first, 0.1, 3)  # only one end moves
    page.wait_for_url("**to=**")
    expect_in_view(r"\d+")
    page.get_by_role("button", name="Reset").click()
    expect_in_view(COMMITS)
    drag(page, plot.locator(".nsewdrag").first, 0.25, 0.5)
    expect_in_view("29|3[01]")
    for _ in range(2):
        plot.locator(".nsewdrag").first.dblclick(force=True)
        expect_in_view(COMMITS)


def test_a_history_shows_its_fault_first_and_never_another_cases_figures(visit, long):
    page = visit(long.url, "?history=matmul.Class0&case=size9")
    expect(page.locator("#history-faults")).to_have_text(
        f"ours: wrong at {long.short[histories.WRONG]}: worst element out[1, 2]"
    )
    traces_of(page.locator(".history"))
    late = []
    page.route("**/history/*.js", lambda route: late.append(route), times=1)
    visit(long.url, "?history=matmul.Class0&case=size8")
    expect(page.locator("#history-problem")).to_have_text("Loading…")
    expect(page.locator("#history-commits tr, .history svg, #history-faults p")).to_have_count(0)
    visit(long.url, "?history=matmul.Class0&case=nope")
    late[0].continue_()
    page.evaluate("Promise.all(loading.values())")
    expect(page.locator("#history-problem")).to_have_text("This page has no such row.")
    expect(page.locator("#history-commits tr")).to_have_count(0)


def test_a_tooltip_is_readable_in_the_dark(visit, long):
    page = visit(long.url, "?history=matmul.Class0&case=size3", scheme="dark")
    traces_of(plot := page.locator(".history"))
    page.wait_for_function("historyPlot.layout.font.color === '#e6e9ed'", polling=50)
    plot.evaluate("plot => Plotly.Fx.hover(plot, [{curveNumber: 3, pointNumber: 7}])")
    expect(plot.locator(".hovertext text", has_text="ours")).to_have_css(
        "fill", "rgb(230, 233, 237)"
    )
    expect(plot.locator(".hovertext path")).to_have_css("fill", "rgb(30, 35, 41)")


def test_the_keyboard_skips_the_rows_and_never_hides_under_their_heading(visit, long):
    page = visit(long.url)
    page.locator("#row-table tbody a").last.focus()
    for _ in range(22):
        page.keyboard.press("Shift+Tab")
        heading, focused = (page.locator(s).first.bounding_box() for s in (".rows th", ":focus"))
        assert focused["y"] >= heading["y"] + heading["height"]
    page.get_by_role("link", name="Skip the rows").press("Enter")
    page.keyboard.press("Tab")
    expect(page.locator("#measured-with :focus")).to_have_count(1)


def test_terms_flags_and_ratios_explain_themselves(visit, site):
    page = visit(f"{site.url}overview/index.html", size=PHONE)
    for place, word, meaning in [
        ("main", "row", "one implementation"),
        ("main", "Hot", "L2 cache"),
        ("#our-standing", "vendor", "twice as fast"),
        ("#row-table", "throttled", "slowed itself"),
        ("#matmul", "not the vendor's timer", "no ratio"),
    ]:
        (term := page.locator(f"{place} .term").get_by_text(word, exact=True).first).click()
        expect(page.get_by_role("tooltip")).to_contain_text(meaning)
        expect(page.get_by_role("tooltip")).to_be_in_viewport(ratio=1)
        assert abs(page.get_by_role("tooltip").bounding_box()["y"] - term.bounding_box()["y"]) < 150
        page.keyboard.press("Escape")
        expect(page.get_by_role("tooltip")).to_be_hidden()
    expect(page.locator(".flag:not(:has(.term))")).to_have_count(0)
    expect(page.locator("#matmul h3")).to_contain_text("Hot: each call reuses the same buffers")
    ratios = cells_of(page, "size8").locator(".ratio")
    signs = ratios.evaluate_all("all => all.map(e => getComputedStyle(e, '::before').content)")
    assert (signs[0], signs[2]) == ("none", '"▼ "')


def test_every_flag_has_a_meaning():
    known = {value for name, value in vars(flags).items() if name.isupper() and type(value) is str}
    known = known - {flags.NO_GPU} | {"skips layouts", "accumulates in float16"}
    assert meanings_of([*known, "from a later release"]).keys() == known


@pytest.mark.parametrize(
    ("size", "scheme"), [(WIDE, "light"), (PHONE, "dark")], ids=["wide", "phone"]
)
def test_it_fits_the_screen_and_axe_finds_nothing_serious(visit, site, long, size, scheme):
    if not PACKAGES.exists():
        pytest.skip("needs `npm install --prefix tests/browser`")
    for url, query, plot in [
        (f"{site.url}overview/index.html", "", ".roofline"),
        (long.url, f"?base={long.short[0]}", ".comparison"),
        (long.url, f"?history=matmul.Class0&case=size3&to={long.short[45]}", ".history"),
    ]:
        page = visit(url, query, size, scheme)
        traces_of(page.locator(plot))
        page.evaluate("document.querySelectorAll('.rest, #changes').forEach(d => d.open = true)")
        page.wait_for_function(f"document.documentElement.scrollWidth <= {size['width']}")
        # No table scrolls sideways, so a row's name stays beside its figures.
        widths = "all => all.filter(each => each.scrollWidth > each.clientWidth).length"
        assert page.locator(".scroll").evaluate_all(widths) == 0
        for axis in "xy":
            boxes = page.locator(f"{plot} .{axis}tick text").evaluate_all(
                "all => all.map(each => each.getBoundingClientRect().toJSON())"
            )
            start, end = ("left", "right") if axis == "x" else ("top", "bottom")
            pairs = list(itertools.pairwise(sorted(boxes, key=lambda box: box[start])))
            assert pairs
            assert all(one[end] <= other[start] for one, other in pairs)
        if not page.evaluate("'axe' in window"):
            page.add_script_tag(path=PACKAGES / "axe-core" / "axe.min.js")
        found = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
        serious = [each for each in found if each["impact"] in ("serious", "critical")]
        assert not serious, json.dumps(serious, indent=1)[:3000]
    page.locator("#history-commits tr").last.scroll_into_view_if_needed()
    expect(page.locator("#history-title")).to_be_in_viewport()
    paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (paper == "rgb(255, 255, 255)") == (scheme == "light")


def test_one_commit_on_a_cpu_claims_no_more_than_it_shows(page, tmp_path):
    def edit(place, record):
        if record.job.family == "ceilings":
            return replace(record, status="skipped", message="no GPU", versions={"gpu": "none"})
        job = replace(record.job, device="cpu")
        return replace(record, job=job, method="host", card=None, versions={"gpu": "none"})

    write_history(tmp_path, ["Only"], 3, ("torch", "ours"), edit)
    page.goto(publish(tmp_path))
    expect(page.locator("h1")).to_have_text("made-up, with no GPU")
    expect(page.locator("#now-slower")).to_contain_text("It takes two measured commits to tell.")
    expect(page.locator("#step-caveats")).to_contain_text("6 rows have fewer than two times")
    expect(page.locator("#our-standing tbody")).to_have_text(
        "matmul on the CPU, ours 0.80× 3 rows n/a"
    )
    expect(page.locator(".roofline, .standing")).to_have_count(0)
    assert len(traces_of(page.locator(".curve"))) == 2  # there is no peak to draw
    open_history(page, "size1")
    page.get_by_role("button", name="Zoom in").click()
    expect(page.locator("#history-commits tbody tr")).to_have_count(1)


def test_no_results_is_a_page_that_says_so(page, tmp_path):
    write_overview(tmp_path, Project("empty", {}, {}), [])
    page.goto((tmp_path / "index.html").as_uri())
    expect(page.locator("main")).to_contain_text("no results")
