"""OpenLineage events for loads, where its client is configured."""
