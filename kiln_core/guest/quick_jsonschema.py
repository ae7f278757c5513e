"""Import this before jsonschema, and only in a process of our own.

JupyterLab brings a parser for the `iri` format, and jsonschema then builds its grammar on import.
That takes seconds and 20 MB, and we check no formats.
"""

import sys

sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
