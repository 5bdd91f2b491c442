"""What an edit of the configuration does to existing evidence and incidents."""
