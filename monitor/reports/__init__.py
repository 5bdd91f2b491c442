"""Reports that commands print: sample size plans, reload previews and the period of a replay."""
