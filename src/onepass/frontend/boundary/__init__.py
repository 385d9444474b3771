"""Outside values on their way into a trace, and results and effects on their way out."""
