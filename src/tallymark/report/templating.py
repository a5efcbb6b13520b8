"""HTML from templates. Every value is escaped, so users' text stays text."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from tallymark.report import formatting

_templates = Environment(
    loader=PackageLoader(__package__ or ""),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["shown"] = formatting.format_value
_templates.globals["numeric_columns"] = formatting.detect_numeric_columns


def render(template: str, **values: object) -> str:
    return _templates.get_template(template).render(values)
