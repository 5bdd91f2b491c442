"""What the sources that are read over HTTP share."""
