"""What the commands other than a plain run do with a pipeline or a source."""
