"""Starting, finding and stopping Spark, and sessions on it."""
