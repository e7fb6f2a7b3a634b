"""Several boxes, through Ray. A single-box run never imports this."""
