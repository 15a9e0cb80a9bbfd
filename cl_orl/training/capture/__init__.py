"""Recording a repeated step once and replaying it, which is faster."""
