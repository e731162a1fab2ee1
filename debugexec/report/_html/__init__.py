"""Reports as single HTML files that work offline."""

from debugexec.report._html.profile import profile_page
from debugexec.report._html.results import divergence_page

__all__ = ["divergence_page", "profile_page"]
