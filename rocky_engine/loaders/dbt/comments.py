"""Takes the comments and the layout out of a model's code. The result is hashed and never run."""

import ast
import re
from functools import cache

_TOKEN = re.compile(
    r"""
      \{\#.*?\#\}
    | --(?:(?!\{[{%\#])[^\n])*$      # Jinja runs inside an SQL comment too, so such a one stays
    | /\*(?:(?!\{[{%]).)*?\*/
    | (?P<kept>
          --[^\n]*\n | \{\{.*?\}\} | \{%.*?%\}
        | '(?:\{\{.*?\}\}|\{%.*?%\}|[^'])*+'
        | "[^"]*" | \$\$.*?\$\$ | \w+ | \S
      )
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)


@cache
def bare_template(text: str) -> str:
    """Return the tokens of SQL with Jinja in it.

    >>> bare_template("select a,{# it's #} '--' -- the rest\\n/* of */ from {{ ref('t') }}")
    "select a , '--' from {{ ref('t') }}"
    """
    return " ".join(filter(None, _TOKEN.findall(text)))


def bare_python(text: str) -> str:
    try:
        return ast.unparse(ast.parse(text))
    except SyntaxError:
        return text
