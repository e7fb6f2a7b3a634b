"""Playing a study: its scheduler, workers and episodes. The main loop is in `study`."""
