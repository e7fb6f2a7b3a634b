"""Playing a night: task order, guards, deadline and resume."""
