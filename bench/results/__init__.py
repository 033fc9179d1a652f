"""Saves results as JSON, and draws the pages and the chart in docs/results from that JSON."""
