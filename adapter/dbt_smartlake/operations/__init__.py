"""What operators do to a live table: pause, back up, alter, undo, rewind."""
