"""The local web app for reading runs and transcripts."""

import getpass
import importlib
import pkgutil
from pathlib import Path
from typing import Any

from aiohttp import web

from steelyard.analysis.sources import Source, store_folder
from steelyard.records.options import as_list, build
from steelyard.records.source_options import SourceOptions
from steelyard.views.web import pages
from steelyard.views.web.server import Server, make_app
from steelyard.views.web.viewed import VIEWED, Viewed


def view(source: Source = None, *, port: int = 0, rater: str | None = None, **options: Any) -> Server:
    """Serve the viewer on loopback from a background thread, and return the server: see its `url` and `close`.

    `rater` names the person whose corrections are stored. Other options are those of `SourceOptions`.
    """
    return Server(viewer_app(source, build(SourceOptions, options), rater), port=port)


def viewer_app(source: Source, options: SourceOptions, rater: str | None = None) -> web.Application:
    sources = as_list(source) or [None]
    folder = store_folder(sources[0], options) if len(sources) == 1 else None
    modules = [importlib.import_module(f"{pages.__name__}.{one.name}") for one in pkgutil.iter_modules(pages.__path__)]
    mounted = [module for module in modules if hasattr(module, "routes")]
    title = str(folder) if folder else ", ".join(Path(one).name for one in sources if isinstance(one, str | Path))
    app = make_app(title or "results", navigation=[one.NAVIGATION for one in mounted if hasattr(one, "NAVIGATION")])
    app[VIEWED] = Viewed(source, options, (folder or Path(options.store)).absolute(), rater or _login_name())
    for module in mounted:
        app.add_routes(module.routes)
    return app


def _login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "person"
