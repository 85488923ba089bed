"""From the recording of a dry run to the answer."""
