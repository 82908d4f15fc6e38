"""Templates that escape everything they are given, and highlighted code."""

from functools import cache

import jinja2
import pygments
from markupsafe import Markup
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from w2c.report.table import cell_text


def render_template(template: str, /, **values: object) -> Markup:
    """Fill in a file of `w2c/report/templates`, or one named by its path under `w2c`.

    It may use the filters `highlight`, `cell` and `table`.
    """
    return Markup(_environment().get_template(template).render(**values))


def highlight(code: str, language: str = "python") -> Markup:
    """Return code as a block of coloured HTML."""
    spans = pygments.highlight(code, get_lexer_by_name(language), HtmlFormatter(nowrap=True))
    return Markup('<pre class="code">{}</pre>').format(Markup(spans.rstrip("\n")))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader("w2c.report"), jinja2.PackageLoader("w2c", "")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        highlight=highlight, cell=cell_text, table=lambda table: render_template("table.html", table=table)
    )
    environment.globals["code_style"] = Markup("\n".join(HtmlFormatter(style="friendly").get_token_style_defs(".code")))
    return environment
