"""Jobs: their definitions, their queue, their runs and the server that schedules them."""
