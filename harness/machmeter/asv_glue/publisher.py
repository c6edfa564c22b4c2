"""Makes `asv publish` write the overview too, and link to it."""

from pathlib import Path
from typing import Any

from asv.publishing import OutputPublisher

from machmeter.asv_glue.cost_graphs import add_cost_graphs
from machmeter.results.commits import Repository
from machmeter.results.store import Store

LAST_LINK = '<li id="nav-li-graphdisplay">'
OUR_LINK = '<li><a href="overview/index.html">Overview</a></li>'
# asv's page needs scripts from CDNs and a server. A firewall may drop requests with no reply.
ON_FAILURE = 'window.location = "error.html";'
TO_OVERVIEW = 'location.replace("overview/index.html?offline=1");'
FIRST_SCRIPT = '<script type="text/javascript">'
WATCH = """
      if (location.protocol === "file:") js_load_failure();
      setTimeout(function () { if (!window.jQuery) js_load_failure(); }, 8000);"""


class Overview(OutputPublisher):
    name = "overview"
    button_label = "Overview"
    description = "What changed, rates, ceilings and the vendor's figure"

    @classmethod
    def publish(cls, conf: Any, repo: Any, benchmarks: Any, graphs: Any, revisions: Any) -> None:
        # The import is here because every asv command loads this module.
        from machmeter.report.overview import Project, write_overview
        from machmeter.results.changes import search

        # `revisions` holds the commits in the range that is being published.
        repository = Repository(conf)
        searched = getattr(conf, "searched", None) or search(  # `machmeter run` brings its own
            Store(conf.results_dir), repository, repository.on_branches() & revisions.keys()
        )
        project = Project(conf.project, repository.branches, benchmarks, conf.show_commit_url)
        write_overview(Path(conf.html_dir, "overview"), project, searched)
        add_cost_graphs(
            conf.html_dir, [track for track, _ in searched], benchmarks, graphs, revisions
        )
        index = Path(conf.html_dir, "index.html")
        page = index.read_text(encoding="utf-8")
        page = page.replace(LAST_LINK, OUR_LINK + LAST_LINK).replace(ON_FAILURE, TO_OVERVIEW)
        index.write_text(page.replace(FIRST_SCRIPT, FIRST_SCRIPT + WATCH, 1), encoding="utf-8")
