"""Small tools that every layer uses: dtypes, messages, paths and JSON."""

from debugexec._base.dtypes import Array, canonical
from debugexec._base.foreign_files import refuse_foreign_file
from debugexec._base.json_text import format_document, parse_document
from debugexec._base.messages import (
    cause,
    checked_number,
    counted,
    duration,
    figure,
    listing,
    reraised_as,
    size,
    suggestion,
    warn,
)
from debugexec._base.paths import as_path, replace_file, require_file
