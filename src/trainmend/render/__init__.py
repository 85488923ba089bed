"""A diagnosis as text for a terminal, as JSON, or as one self-contained HTML page.

write_terminal(diagnosis, sys.stderr)
report = as_json(diagnosis)  # a plain dict, to which a command may add fields
page = as_html(diagnosis)
"""

from trainmend.render.json import as_json
from trainmend.render.page import as_html
from trainmend.render.terminal import write_terminal

__all__ = ["as_html", "as_json", "write_terminal"]
