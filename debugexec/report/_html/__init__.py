"""Reports as single HTML files that work offline."""

from debugexec.report._html.profile import profile_page
from debugexec.report._html.results import comparison_page, divergence_page, operators_page

__all__ = ["comparison_page", "divergence_page", "operators_page", "profile_page"]
