"""Makes `asv publish` write the overview too, and link to it."""

from pathlib import Path
from typing import Any

from asv.publishing import OutputPublisher

from machmeter.results.commits import Repository
from machmeter.results.history import load_tracks
from machmeter.results.store import Store

LAST_LINK = '<li id="nav-li-graphdisplay">'
OUR_LINK = '<li><a href="overview/index.html">Overview</a></li>'


class Overview(OutputPublisher):
    name = "overview"
    button_label = "Overview"
    description = "Rates, ceilings and the vendor's figure"

    @classmethod
    def publish(cls, conf: Any, repo: Any, benchmarks: Any, graphs: Any, revisions: Any) -> None:
        # The import is here because every asv command loads this module.
        from machmeter.report.overview import write_overview

        # `revisions` holds the commits in the range that is being published.
        repository = Repository(conf)
        shown = repository.on_branches() & revisions.keys()
        tracks = load_tracks(Store(conf.results_dir), repository, only=shown)
        write_overview(Path(conf.html_dir, "overview"), conf.project, tracks, benchmarks)
        index = Path(conf.html_dir, "index.html")
        page = index.read_text(encoding="utf-8")
        index.write_text(page.replace(LAST_LINK, OUR_LINK + LAST_LINK), encoding="utf-8")
