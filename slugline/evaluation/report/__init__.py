"""The evaluation report, a self-contained HTML page. The entry point is `page.render_report`."""
