"""HTML pages. One template gives both a file that works offline and a page of the viewer."""

import base64
import hashlib
import json
from functools import cache
from typing import Any
from urllib.parse import urlencode

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from evreg import __version__
from evreg.describe import count
from evreg.hashing import short
from evreg.render.escape import without_controls

_JSON = json.JSONEncoder(separators=(",", ":"), check_circular=False)


def page_address(token: str, page: str, /, **query: object) -> str:
    """A page of the viewer. Every address carries the token, so that it also opens in another tab or browser."""
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"/{page}?{urlencode(given | {'token': token}, errors='backslashreplace')}"


@pass_context
def _address(context: Context, page: str, /, **query: object) -> str:
    return page_address(context["token"], page, **query)


@pass_context
def _link(context: Context, text: object, page: str, /, **query: object) -> Markup:
    """In a file there is no page to go to, so only the text is shown."""
    markup = Markup('<a href="{address}">{text}</a>' if context["token"] else "{text}")
    return markup.format(address=page_address(context["token"], page, **query), text=_shown(text))


@pass_context
def _inlined(context: Context, names: list[str]) -> dict[str, Markup]:
    """Styles or scripts, and the hash by which the page's security policy allows them and nothing else."""
    environment = context.environment
    assert environment.loader
    text = "\n".join(environment.loader.get_source(environment, name)[0] for name in names)
    return {"text": Markup(text), "hash": Markup(base64.b64encode(hashlib.sha256(text.encode()).digest()).decode())}


def _shown(value: Any) -> Any:
    """Control characters are spelt out, before Jinja2 escapes the markup."""
    return without_controls(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def script_data(value: Any) -> Markup:
    """JSON without `<`, so that nothing in it can end its script element."""
    return Markup(_JSON.encode(value).replace("<", "\\u003c"))


@cache
def _environment(package: str) -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("evreg.render")]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(address=_address, link=_link, inlined=_inlined)
    environment.globals.update(count=count, short=short, version=__version__)
    environment.filters["script_data"] = script_data
    return environment


def render_page(package: str, template: str, /, *, token: str = "", **values: Any) -> str:
    """`template` is in the package's `templates` folder, and extends `base.html.j2`. Only the viewer has a `token`."""
    return _environment(package).get_template(template).render(token=token, **values)
