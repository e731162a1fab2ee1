"""The markup, styles and scripts that `page.render` puts into each page."""
