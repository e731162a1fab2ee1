"""Reports as single HTML files that work offline."""

from debugexec.report._html.profile import profile_page

__all__ = ["profile_page"]
