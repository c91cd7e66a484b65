"""From a named source to batches: sources, scenarios and the pipeline."""
